"""Every operation on the bus, declared once, with its types. There is a file for each service."""

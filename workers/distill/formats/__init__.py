"""One way to shorten for each kind of text."""

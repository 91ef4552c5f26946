"""What all of Pipeyard's processes share."""

VERSION = "0.3.0"

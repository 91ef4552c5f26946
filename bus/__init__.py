"""What all of Pipeyard's processes share."""

VERSION = "0.2.0"

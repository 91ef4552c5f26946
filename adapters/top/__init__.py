"""`pipeyard top`."""

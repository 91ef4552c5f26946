"""The extension that `pipeyard pi install` puts in Pi."""

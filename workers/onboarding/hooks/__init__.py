"""Answers `pipeyard hook`, which hosts run around each tool call."""

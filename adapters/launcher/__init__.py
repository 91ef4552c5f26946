"""The `pipeyard` command itself: a small program that hands its work to the front. See doc/reference/processes.md."""

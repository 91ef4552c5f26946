"""The resident front, which runs commands for launchers. See doc/reference/processes.md."""

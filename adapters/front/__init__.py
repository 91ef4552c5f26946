"""The resident front, which runs commands for launchers. See doc/launcher.md."""

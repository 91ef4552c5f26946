"""The resident front, which runs commands for launchers. See doc/internals/launcher.md."""

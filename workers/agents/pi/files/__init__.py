"""Pi's session files: finding them, reading them, and moving them to the trash."""

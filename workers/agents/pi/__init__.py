"""All that only Pi has: its process, its session files and its extension."""

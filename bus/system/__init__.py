"""The operating system: paths, limits, logs, SQLite, processes, lines and spools."""

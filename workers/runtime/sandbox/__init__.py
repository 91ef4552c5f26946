"""Confining a program. `commands.confined` turns a command into one that runs under a policy."""

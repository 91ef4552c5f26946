"""Logs in to remote servers."""

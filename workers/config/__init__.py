"""Finds and reads configuration, and turns it into routes."""

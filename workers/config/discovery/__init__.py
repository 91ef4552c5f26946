"""Reads the servers in other hosts' files, so that each entry means here what it means there."""

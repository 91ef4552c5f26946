"""Installs Pipeyard in hosts and shells."""

"""Answers questions about a caller's config: its servers, pipes and tools."""

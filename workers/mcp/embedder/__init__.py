"""The one process that holds the embedding model."""

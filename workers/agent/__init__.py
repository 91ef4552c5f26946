"""One worker for each live agent session."""

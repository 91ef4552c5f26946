"""A stand-in for a coding agent, which needs no model. `__main__.py` says how to direct it."""

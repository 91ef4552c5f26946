"""The JSON API. `routes.mount` gives it to any Starlette app."""

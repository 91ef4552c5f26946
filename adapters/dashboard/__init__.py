"""The dashboard: a page of static files over the JSON API, and its login."""

"""Code that workers share, and that is no process itself."""

"""Running the supervisor under systemd or launchd."""

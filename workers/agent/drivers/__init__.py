"""What drives each kind of agent, behind the interface in `workers/lib/driver.py`."""

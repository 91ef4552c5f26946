"""What it takes to be a worker: its jobs and tasks, its children, and one pool of helper processes."""

"""A git worktree for a session to work in alone, and what a session has changed."""

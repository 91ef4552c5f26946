"""Agent sessions: their names, inboxes, turns and worktrees."""

"""Jobs: plans, their rules, and the steps that check and merge."""

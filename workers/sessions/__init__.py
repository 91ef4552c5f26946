"""Agent sessions as callers see them: listing, reading and driving them, under grants."""

"""The history of requests, turns, approvals and failures, and the totals of what agents have used."""

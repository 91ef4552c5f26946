"""The supervisor's decisions. Events go in and instructions come out: there is no socket, disk or clock here."""

"""The work: a folder for each kind of process, and `lib` for what they share."""

"""What Pipeyard knows of each editor and agent program: its files, its hook and its results."""

"""A running Pi, whether Pipeyard or a person started it."""

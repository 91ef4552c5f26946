"""What a confined session may ask of Pipeyard, through a socket of its own."""

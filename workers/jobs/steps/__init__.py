"""How each order is carried out on this machine. Any of them may be cut off anywhere, and is then done again."""

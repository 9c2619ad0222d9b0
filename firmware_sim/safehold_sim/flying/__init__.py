"""One closed-loop run: the board at one end of the line, and its world at the other."""

"""The claims about a network alone."""

"""Reports and plots for people to read."""

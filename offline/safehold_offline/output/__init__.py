"""Writes results so that nothing is lost, half written, or left to pass for current."""

"""Simulated plants. They use none of the bounding code, so that they can show it wrong."""

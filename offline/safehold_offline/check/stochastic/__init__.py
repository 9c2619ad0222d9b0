"""Checks a system's certificates of certain safety, and of its probability."""

"""Trusted: users' files in, our types out."""

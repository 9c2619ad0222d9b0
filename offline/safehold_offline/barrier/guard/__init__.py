"""Finds a loop's guard."""

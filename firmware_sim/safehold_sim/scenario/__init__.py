"""Scenario files, and the trials that are drawn from them."""

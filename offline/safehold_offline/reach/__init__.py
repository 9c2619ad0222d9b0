"""Searches with reachable sets, for claims about a bounded time."""

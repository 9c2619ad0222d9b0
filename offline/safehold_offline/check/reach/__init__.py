"""Reachable sets: what a loop can do in bounded time. `docs/reach.md` has the lemmas."""

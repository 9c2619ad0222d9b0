"""Invariants and failing runs of circuits, and the rules of the mode logic."""

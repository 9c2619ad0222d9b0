"""Bounds graphs over boxes, and checks split proofs. Every claim about numbers rests on it."""

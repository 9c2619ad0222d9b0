"""The search for a hold: its numbers, its proofs and its advice."""

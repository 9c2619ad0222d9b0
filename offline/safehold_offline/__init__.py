"""The ground side: reads a mission, searches for proofs, checks them and signs the bundle."""

"""What a run shows: against its scenario, and against the assumptions of the proofs."""

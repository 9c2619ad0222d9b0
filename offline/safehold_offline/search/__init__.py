"""The prover of obligations that all other searches share."""

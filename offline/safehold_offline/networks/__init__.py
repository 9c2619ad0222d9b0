"""Search: proofs and counterexamples for networks, and Marabou's second opinion."""

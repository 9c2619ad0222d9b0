"""Search: Dual Approximated Reachability and bounded model checking."""

"""Writes results whole, and replaces only what safehold wrote."""

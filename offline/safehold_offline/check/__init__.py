"""Trusted: works out each obligation and accepts or rejects the evidence for it."""

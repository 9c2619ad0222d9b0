"""Trusted: the types that readers, checkers and searches share."""

"""The boards that the bench can start, each a process of its own."""

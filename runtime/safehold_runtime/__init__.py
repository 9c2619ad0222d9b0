"""The flight side: what a board needs to check a bundle and fly it."""

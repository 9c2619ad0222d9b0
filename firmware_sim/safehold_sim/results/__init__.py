"""What the bench leaves for people and for CI."""

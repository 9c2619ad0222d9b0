"""Example missions, and the seeded scripts that train their networks."""

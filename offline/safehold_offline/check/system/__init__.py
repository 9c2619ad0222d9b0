"""The rules for one closed loop: certain safety, and bounds on its probability."""

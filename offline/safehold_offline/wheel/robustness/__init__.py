"""Local robustness of the wheel classifier under six perturbations, and its regions."""

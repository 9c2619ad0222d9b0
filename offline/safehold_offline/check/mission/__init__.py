"""The claims of a mission's safety case, worked out from the plan that flies."""

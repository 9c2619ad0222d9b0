"""The model checker's answers, for people and for other tools."""

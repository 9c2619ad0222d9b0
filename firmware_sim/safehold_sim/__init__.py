"""The bench: flies scenarios against a board over a serial link."""

"""The C core as a shared library, for the Python board's step."""

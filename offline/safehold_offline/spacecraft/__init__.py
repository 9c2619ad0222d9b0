"""Designs the guard of a described spacecraft. Nothing here is trusted."""

"""Reads tables as ground software and spreadsheets export them."""

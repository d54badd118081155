"""Follows a value backwards to where it was made. following.py is the entry."""

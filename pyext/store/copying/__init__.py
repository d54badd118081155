"""Copies a part of a recording into a new file."""

"""Answers as text that a person can read."""

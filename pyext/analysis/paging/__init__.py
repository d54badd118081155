"""Answers from the index: histories, mappings, working sets and address spaces."""

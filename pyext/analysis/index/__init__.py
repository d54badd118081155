"""Builds and checks the index of page-table changes."""

"""Page-table entries, and the index of their history."""

"""Functions, their parameters and their types, from a file's DWARF."""

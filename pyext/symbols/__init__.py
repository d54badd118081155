"""A kernel's symbol file, and where the recording has that kernel."""

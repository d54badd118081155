"""Makes the wheel that needs nothing of its host but the C library and Python."""

"""Core files: the machine at one time, for drgn, crash and gdb."""

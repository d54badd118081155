"""Reads what a recording holds about drives: the table `disks`, and the disk events."""

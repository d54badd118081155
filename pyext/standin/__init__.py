"""`backwalk-qemu`, which stands in for QEMU. cli/standin.py puts these parts together."""

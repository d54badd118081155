"""The allocations and frees that covered an address of Linux."""

"""What drgn and a kernel's debug information tell of a guest. drgn is an optional extra."""

"""Where Linux keeps things: its symbols and its structs, from vmlinux or from its own memory."""

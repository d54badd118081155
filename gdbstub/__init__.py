"""A server for GDB's remote serial protocol. It knows packets, and nothing of checkpoints."""

"""The TLB as machine state: what it holds, and the accesses that went through stale entries."""

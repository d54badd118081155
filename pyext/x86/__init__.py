"""The architecture's own formats: page-table entries, the TLB and instructions."""

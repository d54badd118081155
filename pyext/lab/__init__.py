"""An emulated host with a real KVM and Backwalk's module, which runs one command."""

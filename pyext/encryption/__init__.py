"""Pass phrases, and the keys of encrypted recordings. replay/engine/encryption/ does the work."""

"""Calls into the guest, which run on a throwaway copy of the machine."""

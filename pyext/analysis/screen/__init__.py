"""What the guest's screen shows, and when."""

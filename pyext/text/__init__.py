"""What people type, and what a terminal shows."""

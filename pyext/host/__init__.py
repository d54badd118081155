"""Where Backwalk's own files lie on this host."""

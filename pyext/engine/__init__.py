"""The client side of the replay engine, which runs as a child process."""

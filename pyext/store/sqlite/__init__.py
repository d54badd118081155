"""The file as SQLite keeps it: connections, locks, side files, and the way to a live recorder."""

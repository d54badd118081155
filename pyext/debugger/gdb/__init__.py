"""What only gdb needs: its command line, the script that runs inside it, and unwind tables."""

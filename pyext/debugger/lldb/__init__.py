"""What only lldb needs: its command line, the script that runs inside it, and its symbol file."""

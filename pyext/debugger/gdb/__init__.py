"""What only gdb needs: its command line, and unwind tables. Its script is ../gdb_script.py."""

"""What a person at a debugger sees: commands, symbols and listings."""

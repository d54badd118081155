"""What the tests share: guests, the command, gdb, and readers that owe nothing to the product."""

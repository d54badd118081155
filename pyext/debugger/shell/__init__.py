"""`backwalk shell`: the debugger's commands and a few more, with no debugger."""

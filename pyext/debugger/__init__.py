"""The debugger's commands, and the three front ends that offer them: gdb, lldb and the shell."""

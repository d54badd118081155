"""The debugger's commands. Each is written once, here, and needs no debugger to run.

gdb and lldb make a command of their own from each row of `COMMANDS`. They evaluate a parameter
named ADDR or TIME as an expression, and pass the others on as typed.
"""

# Importing a module adds its commands, and `help` lists them in this order.
from . import times, cpus, process, last, dataflow, functions  # noqa: F401, I001
from . import output, screen, stepping, pte, tlb, races, copy, core  # noqa: F401
from .table import COMMANDS, Command, Session, choices, command, execute

__all__ = ["COMMANDS", "Command", "Session", "choices", "command", "execute"]

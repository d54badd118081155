"""The packet handlers, a module for each feature. Importing one registers its handlers."""

from . import execution, front_end, general, libraries, monitor, segmented, state, threads, triggers

__all__ = [
    "execution",
    "front_end",
    "general",
    "libraries",
    "monitor",
    "segmented",
    "state",
    "threads",
    "triggers",
]

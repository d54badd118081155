"""Keeps track of which threads the debugger is talking about. `Session.threads` has the threads."""

from dataclasses import dataclass, field


def id_in(text: str | None) -> int | None:
    """None for the ids that mean any thread or all of them."""
    return int(text, 16) if text and int(text, 16) > 0 else None


@dataclass
class Mentioned:
    """Each field is about threads, by their ids."""

    # The one in the last stop reply.
    stopped: int
    # Hg: whose registers and memory are read. As gdb assumes, a stop reply sets it too.
    general: int
    stopped_at: int | None = None
    # Hc: the only one that `bs` and `bc` resume.
    alone: int | None = None
    # Those that the debugger has named since all of them last ran. Its user may have selected any.
    named: set[int] = field(default_factory=set)

    def report(self, thread: int, time: int) -> None:
        self.stopped = self.general = thread
        self.stopped_at = time

"""A CPU is a thread to the debugger. This keeps track of which ones it is talking about."""

from dataclasses import dataclass, field


def thread_id(cpu: int) -> str:
    return f"{cpu + 1:x}"


def cpu_of(thread: str | None) -> int | None:
    """None for the ids that mean any thread or all of them."""
    return int(thread, 16) - 1 if thread and int(thread, 16) > 0 else None


@dataclass
class Threads:
    """Each field is about CPUs, by their numbers."""

    # The one in the last stop reply.
    stopped: int
    # Hg: whose registers and memory are read. As gdb assumes, a stop reply sets it too.
    general: int
    stopped_at: int | None = None
    # Hc: the only one that `bs` and `bc` resume.
    alone: int | None = None
    # Those that the debugger has named since all of them last ran. Its user may have selected any.
    named: set[int] = field(default_factory=set)

    def report(self, cpu: int, time: int) -> None:
        self.stopped = self.general = cpu
        self.stopped_at = time

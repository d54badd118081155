"""Waiting for a thread, in a way that survives Ctrl-C.

A KeyboardInterrupt inside `threading.Condition` can leave its lock held, or turn into a
RuntimeError. `Thread.start`, `Event`, `Future.result` and `ThreadPoolExecutor` all wait on one. So
the main thread waits only on the bare lock of a `Latch`.
"""

import _thread
from collections.abc import Callable


class Latch:
    """One thread sets it, once, and another waits for that."""

    def __init__(self) -> None:
        self.is_set = False
        self._until_set = _thread.allocate_lock()
        self._until_set.acquire()

    def set(self) -> None:
        self.is_set = True
        self._until_set.release()

    def wait(self, seconds: float = -1) -> bool:
        """Return whether it is set. By default there is no time limit."""
        if not self.is_set and self._until_set.acquire(timeout=seconds):
            self._until_set.release()
        return self.is_set


def start_thread(work: Callable[[], None]) -> Latch:
    """Return a latch that is set when the work has ended."""
    ended = Latch()

    def run() -> None:
        try:
            work()
        finally:
            ended.set()

    _thread.start_new_thread(run, ())
    return ended

"""-daemonize. The recorder itself goes into the background, since QEMU cannot run without it."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path


class Daemon:
    """Making one forks, and only the child returns.

    The parent exits with 0 once the child detaches. If that ends first, it has said why, and the
    parent exits with its status.
    """

    def __init__(self) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        waiting, self._ready = os.pipe()
        if child := os.fork():
            os.close(self._ready)
            os._exit(_status_of_start(child, waiting))
        os.close(waiting)
        os.setsid()

    def detach(self, engine: subprocess.Popen[bytes]) -> None:
        """Pass on what QEMU has printed, such as the name of a pty, and let the parent go."""
        assert engine.stdout
        os.set_blocking(engine.stdout.fileno(), False)
        sys.stdout.buffer.write(engine.stdout.read() or b"")
        sys.stdout.flush()
        engine.stdout.close()
        with Path(os.devnull).open("r+b") as nowhere:
            for stream in range(3):
                os.dup2(nowhere.fileno(), stream)
        with suppress(BrokenPipeError):
            os.write(self._ready, b"R")
        os.close(self._ready)


def _status_of_start(child: int, waiting: int) -> int:
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda number, _frame: os.kill(child, number))
    if os.read(waiting, 1):
        return 0
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return status if status >= 0 else 128 - status

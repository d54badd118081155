"""Runs the stub for -s in a process of its own, so that it can never hold up the recorder."""

import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path

from ..errors import Error
from ..gdbstub.live import LiveStub
from ..recorder.run_control import RunControl, socket_pair

# A stub with no debugger is gone by then.
_LEAVING_SECONDS = 1
_CLOSING_SECONDS = 5


class StubProcess:
    """Make it before the engine. `engines_end` is the descriptor to give to that."""

    def __init__(
        self,
        listener: socket.socket,
        output: Path,
        notify: Callable[[str], None],
        not_its_own: Iterable[int],
    ) -> None:
        self._listener, self._notify = listener, notify
        ours, theirs = socket_pair()
        self.engines_end = theirs.detach()
        with ours:
            stub = LiveStub(output, RunControl(ours), notify)
            arguments = stub, [self.engines_end, *not_its_own]
            self._process = multiprocessing.get_context("fork").Process(
                target=self._serve, args=arguments, daemon=True
            )
            self._process.start()

    def _serve(self, stub: LiveStub, not_its_own: list[int]) -> None:
        os.setsid()  # the terminal's signals are the recorder's
        signal.signal(signal.SIGTERM, _leave)
        with Path(os.devnull).open("r+b") as nowhere:
            for descriptor in (0, 1, *not_its_own):
                os.dup2(nowhere.fileno(), descriptor, inheritable=descriptor <= 2)
        threading.Thread(target=_die_with_parent, daemon=True).start()
        try:
            stub.serve(self._listener)
        except Error as error:
            stub.notify(f"the debugger cannot be served: {error}")
        finally:
            self._refuse_others()

    def _refuse_others(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def await_debugger(self) -> None:
        """Return once no debugger is attached."""
        self._refuse_others()
        self._process.join(_LEAVING_SECONDS)
        if self._process.is_alive():
            self._notify(
                "the guest has ended, and its recording is served until the debugger leaves"
            )
            self._process.join()

    def ask_to_end(self) -> None:
        self._process.terminate()

    def end(self) -> None:
        """Return once it has closed the recording."""
        self.ask_to_end()
        self._process.join(_CLOSING_SECONDS)
        self._process.kill()


def _leave(_number: int, _frame: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise SystemExit


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    wait([parent.sentinel])
    os._exit(1)

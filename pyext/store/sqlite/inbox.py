"""The folder beside a live file, through which others reach its recorder.

The recorder is the file's only writer, so nobody can hold it up by holding a lock.
replay/engine/record/file/inbox.h describes the other end.
"""

import os
import socket
import stat
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...encryption.keys import Key
from ...errors import Error
from .waiting import notify

_POLL_SECONDS = 0.01
_SILENT_SECONDS = 2
# Several of the recorder's heartbeats, in case its disk is slow.
_SECONDS_FOR_A_HEARTBEAT = 4


def _this_host() -> bytes:
    boot = b""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    return os.fsencode(socket.gethostname()) + b"\n" + boot


class Inbox:
    def __init__(self, recording: Path) -> None:
        self._recording = recording
        self._folder = Path(f"{recording}-inbox")

    def _host(self) -> tuple[bytes, int]:
        """What the recorder has noted, and its last heartbeat. An open makes NFS look afresh."""
        with suppress(OSError):
            file = os.open(self._folder / "host", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                if stat.S_ISREG((status := os.fstat(file)).st_mode):
                    return os.read(file, 512), status.st_mtime_ns
            finally:
                os.close(file)
        return b"", 0

    def other_host(self, is_locked: bool) -> str | None:
        """The host on which the recorder runs, unless that is this one, or it no longer runs.

        Not every network file system passes locks on, so a heartbeat counts too.
        """
        host, beat = self._host()
        if host in (b"", _this_host()):
            return None
        deadline = time.monotonic() + _SECONDS_FOR_A_HEARTBEAT
        while not is_locked and self._host()[1] == beat:
            if time.monotonic() > deadline:
                return None
            time.sleep(10 * _POLL_SECONDS)
        return host.partition(b"\n")[0].decode(errors="replace") if self._host()[0] else None

    def send(
        self, script: str, key: Key | None, is_live: Callable[[], bool], is_quiet: bool = False
    ) -> bool:
        """Have the recorder run some SQL as one transaction, and return once it has.

        False means that it has ended, with or without doing so. So the SQL must bear running twice.
        """
        draft = self._folder / f"change-{uuid.uuid4().hex}"
        sent, refused = draft.with_suffix(".sql"), draft.with_suffix(".refused")
        content = key.seal(sent.name.encode(), script.encode()) if key else script.encode()
        is_sent, notice_at = False, time.monotonic() + _SILENT_SECONDS
        try:
            while is_live():
                if not is_sent:
                    # A recorder is without its inbox for its first and its last moment.
                    with suppress(FileNotFoundError):
                        with open(draft, "wb", opener=partial(os.open, mode=0o600)) as file:
                            file.write(content)
                        draft.rename(sent)
                        is_sent = True
                elif not sent.exists():
                    if refused.exists():
                        raise Error(f"the recorder of {self._recording} has refused a change")
                    return is_live()
                if time.monotonic() > notice_at and not is_quiet:
                    notify(f"waiting for the recorder of {self._recording} to store a change")
                    is_quiet = True
                time.sleep(_POLL_SECONDS)
            return False
        except OSError as error:
            raise Error(f"cannot write in {self._folder}: {error.strerror}") from error
        finally:
            for path in (draft, sent, refused):
                with suppress(OSError):
                    path.unlink()

    def remove(self) -> None:
        """For when there is no recorder."""
        with suppress(OSError):
            if not self._folder.is_symlink():
                for path in [*self._folder.glob("change-*"), self._folder / "host"]:
                    path.unlink(missing_ok=True)
                self._folder.rmdir()

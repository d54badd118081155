"""Records a tiny built-in guest under KVM, and replays it."""

import subprocess
import tempfile
from pathlib import Path

from ..errors import Error
from ..events import EventKind
from ..host.installed import SELF_TEST
from ..recorder import run
from ..recording import Recording

_MACHINE = "-m 4 -nodefaults -no-reboot -display none -serial null"
_EXIT_DEVICE = "-device isa-debug-exit,iobase=0xf4"
_TIMEOUT_SECONDS = 60
# What the guest has seen when it prints each letter.
_LETTERS = {
    "d": "its accessed and dirty bits set",
    "s": "a stale translation",
    "i": "INVLPG drop a translation",
    "f": "its page fault",
}
# The kinds of event that only the module can log.
_LOGGED = (EventKind.MMU, EventKind.TSC, EventKind.CPUID, EventKind.FAULT)


def _fault_in(recording: Recording) -> str | None:
    if failures := recording.verify(jobs=1):
        return f"the replay differs from the recording: {failures[0]}"
    printed = recording.console().decode(errors="replace")
    if unseen := [thing for letter, thing in _LETTERS.items() if letter not in printed]:
        return f"the guest did not see {', nor '.join(unseen)}"
    logged = {event.kind for event in recording.events(_LOGGED, jobs=1)}
    if missing := [kind for kind in _LOGGED if kind not in logged]:
        return f"the recording has no event of the kind {' or '.join(missing)}"
    return None


def failure() -> str | None:
    """What went wrong, or None. Call it from the main thread."""
    stage = "recording"
    try:
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder, "self-test.db")
            run.record(
                output,
                ["-bios", str(SELF_TEST), *_MACHINE.split(), *_EXIT_DEVICE.split()],
                notify=lambda _notice: None,
                timeout=_TIMEOUT_SECONDS,
                accel="kvm",
                stdin=subprocess.DEVNULL,
            )
            stage = "replaying"
            with Recording(output) as recording:
                return _fault_in(recording)
    except (Error, OSError) as error:
        return f"{stage} a small VM failed: {error}"

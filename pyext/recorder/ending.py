"""Why a recording ended, and the exit status that follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from ..errors import ArgumentError, Error
from ..text.cells import cells_for
from ..text.terminal import as_shown

EXIT_FAILED = 1
# As that of timeout(1).
EXIT_TIMED_OUT = 124

# With panic=-1 Linux then reboots, and QEMU cannot tell that from any other reboot.
_LINUX_PANIC = "Kernel panic - not syncing"


class EndedBy(StrEnum):
    """The values of the fact `ended_by`."""

    POWER_OFF = "power-off"
    REBOOT = "reboot"
    TRIPLE_FAULT = "triple-fault"
    PANIC = "panic"
    DEBUG_EXIT = "debug-exit"
    QUIT = "quit"
    TIMEOUT = "timeout"
    SIGNAL = "signal"
    UNTIL_CONSOLE = "until-console"
    PASS = "pass"
    FAIL = "fail"
    # Only a hunt's recording ends in these ways.
    HANG = "hang"
    STOPPED = "stopped"


# The endings that the guest brought about, so that its run is over and was not cut short.
BY_THE_GUEST = frozenset(
    {EndedBy.POWER_OFF, EndedBy.REBOOT, EndedBy.TRIPLE_FAULT, EndedBy.PANIC, EndedBy.DEBUG_EXIT}
)

_REASONS = {
    EndedBy.POWER_OFF: "the guest powered off",
    EndedBy.REBOOT: "the guest rebooted, under -no-reboot",
    EndedBy.TRIPLE_FAULT: "the guest had a triple fault",
    EndedBy.PANIC: "the guest's kernel panicked",
    EndedBy.DEBUG_EXIT: "the guest wrote {value} to isa-debug-exit",
    EndedBy.QUIT: "QEMU was told to quit, by Ctrl-A X or its monitor",
    EndedBy.TIMEOUT: "the time that --timeout allows ran out",
    EndedBy.SIGNAL: "the recorder got {signal}",
    EndedBy.UNTIL_CONSOLE: "the guest printed {text!r}",
    EndedBy.PASS: "passed: the guest printed {text!r}",
    EndedBy.FAIL: "failed: the guest printed {text!r}",
}
_WITH_QEMUS_STATUS = (EndedBy.DEBUG_EXIT, EndedBy.QUIT, EndedBy.SIGNAL)
# A triple fault is how a small kernel panics.
_FAILURES = (EndedBy.FAIL, EndedBy.PANIC, EndedBy.TRIPLE_FAULT)


@dataclass(frozen=True)
class Ending:
    by: EndedBy
    message: str
    status: int


class NothingRecordedError(Error):
    """The guest ended before it was recorded. `status` is that of --pass or --fail, or else 0."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Texts:
    """What the recorder looks for on the guest's first serial port, and on its text screen."""

    start: str | None = None
    until: str | None = None
    passes: Sequence[str] = ()
    fails: Sequence[str] = ()

    def __post_init__(self) -> None:
        for option, text in self._watched():
            if not as_shown(text).strip():
                raise ArgumentError(f"--{option} needs a text to wait for")

    def _watched(self) -> list[tuple[str, str]]:
        """Each text with its option. Of those that end a recording, the first to be listed wins."""
        watched = [
            *((EndedBy.FAIL, text) for text in self.fails),
            *((EndedBy.PASS, text) for text in self.passes),
            (EndedBy.UNTIL_CONSOLE, self.until),
            (EndedBy.PANIC, _LINUX_PANIC),
            ("from-console", self.start),
        ]
        return [(option, text) for option, text in watched if text is not None]

    def engine_arguments(self) -> list[str]:
        """As replay/engine/record/devices/console.h describes them, after their number."""
        roles = {"from-console": "from", EndedBy.PANIC: "note"}
        shown = [(roles.get(one, "end"), as_shown(text)) for one, text in self._watched()]
        words = [f"{role}={cells_for(text).hex()}={text}" for role, text in shown]
        return [str(len(words)), *words]

    def _came(self, report: str) -> list[tuple[str, str]]:
        return [self._watched()[int(number)] for number in report.split()[1:]]

    def nothing_recorded(self, report: str, ending: Ending, kept: str) -> NothingRecordedError:
        why = "the recording had no step yet"
        if self.start and ("from-console", self.start) not in self._came(report):
            why = (
                f"the guest never printed {self.start!r} on its first serial port or a text screen"
            )
        is_verdict = (self.passes or self.fails) and ending.by not in _WITH_QEMUS_STATUS
        return NothingRecordedError(
            f"{ending.message}; {why}, so {kept}", ending.status if is_verdict else 0
        )

    def ending(self, report: str, qemu_status: int, signal: str | None) -> Ending:
        """`report` is the engine's. It was asked to end by `signal`, or else by the timeout."""
        cause, came = report.split()[0], self._came(report)
        panicked = (EndedBy.PANIC, _LINUX_PANIC) in came
        decisive = [one for one in came if one[0] not in (EndedBy.PANIC, "from-console")]
        text = None
        if decisive:
            cause, text = decisive[0]
        elif cause == "requested":
            cause = EndedBy.SIGNAL if signal else EndedBy.TIMEOUT
        elif cause == EndedBy.POWER_OFF and qemu_status:
            cause = EndedBy.DEBUG_EXIT
        elif cause in (EndedBy.REBOOT, EndedBy.TRIPLE_FAULT) and panicked:
            cause = EndedBy.PANIC
        by = EndedBy(cause)
        message = _REASONS[by].format(
            text=text, value=qemu_status // 2, signal=signal or "a signal"
        )
        if panicked and not decisive and by is not EndedBy.PANIC:
            message += ", after its kernel had panicked"
        if by not in (EndedBy.PASS, EndedBy.FAIL):
            missed = self.passes or ([self.until] if self.until and not decisive else [])
            if missed:
                message += f"; it ended before the guest printed {' or '.join(map(repr, missed))}"
        return Ending(by, message, self._status(by, qemu_status))

    def _status(self, by: EndedBy, qemu_status: int) -> int:
        if not (self.passes or self.fails) or by in _WITH_QEMUS_STATUS:
            return qemu_status
        if by is EndedBy.TIMEOUT:
            return EXIT_TIMED_OUT
        lacks_pass = self.passes and by is not EndedBy.PASS
        return EXIT_FAILED if lacks_pass or by in _FAILURES else 0

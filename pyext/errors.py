"""Everything that Backwalk raises on purpose."""


class Error(Exception):
    """The base class of all of Backwalk's errors. The message names the cause."""


class ArgumentError(Error, ValueError):
    """An argument is not valid, or the guest is of a kind that cannot be recorded."""


class TimeError(ArgumentError):
    """A time lies outside the recording."""


class DroppedError(TimeError):
    """A flight recorder has dropped this time since the recording was opened."""


class AddressError(ArgumentError):
    """An address is not canonical, is not mapped, or is not in RAM."""


class CallError(Error):
    """A call into the guest did not return. `cause` is "fault", "device", "wait" or "limit"."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


class FormatError(Error):
    """The file is not a recording, or its format is newer than this version of Backwalk."""


class PassPhraseError(Error):
    """The pass phrase of an encrypted recording is wrong, or there is none to be had."""


class EngineError(Error):
    """The engine, which is the process that records or replays, did not start or has died."""


class ClusterError(Error):
    """A Dask cluster cannot be reached, or cannot do the work."""


class LabError(Error):
    """The lab cannot be set up, or its host failed. `log` holds the lines that show why."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class ReplayError(Error):
    """A part of the recording cannot be replayed.

    `time` is the time at which the failure showed, and `detail` says what went wrong. In the errors
    that `Recording.verify` returns, `affected` is the range of times that cannot be replayed.
    """

    def __init__(self, time: int, detail: str) -> None:
        super().__init__(time, detail)
        self.time = time
        self.detail = detail
        self.affected = range(0)


class DivergenceError(ReplayError):
    """The replay did something other than the recorded guest did."""

    def __str__(self) -> str:
        return f"the replay diverged at time {self.time}: {self.detail}"


class DamageError(ReplayError):
    """Part of the file is missing, or fails its checksum."""

    def __str__(self) -> str:
        return f"the recording is damaged at time {self.time}: {self.detail}"


class FileDamageError(DamageError):
    """Damage to the file as a whole, and not at one time."""

    def __init__(self, detail: str, affected: range = range(0)) -> None:
        super().__init__(affected.start, detail)
        self.args = detail, affected
        self.affected = affected

    def __str__(self) -> str:
        return f"the recording is damaged: {self.detail}"


class DamageWarning(UserWarning):
    """The recording opens, but a part of it is lost."""


class CutOffWarning(UserWarning):
    """A part of the answer may lie before the start of the recording."""


class SymbolWarning(UserWarning):
    """A symbol file does not match the recorded kernel, or some names cannot be read."""

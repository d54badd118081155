"""Everything that Backwalk raises on purpose."""


class Error(Exception):
    """The base of all of Backwalk's errors. The message names the cause."""


class ArgumentError(Error, ValueError):
    """A request that makes no sense, or a machine that cannot be recorded."""


class TimeError(ArgumentError):
    """A time outside the recording."""


class DroppedError(TimeError):
    """A time that a flight recorder has dropped since the recording was opened."""


class AddressError(ArgumentError):
    """An address that is not canonical, not mapped, or not in RAM."""


class FormatError(Error):
    """The file is no recording, or one of a newer format."""


class EngineError(Error):
    """The engine did not start, or it died."""


class ClusterError(Error):
    """A Dask cluster cannot be reached, or cannot do the work."""


class LabError(Error):
    """The lab cannot be set up, or its host failed. `log` holds the lines that show why."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class ReplayError(Error):
    """A stretch of the recording cannot be replayed. `time` is where that showed.

    In what `verify` returns, `affected` has the times from the start to the end of that stretch.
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
    """A recording opens, but some of it is lost."""


class CutOffWarning(UserWarning):
    """A part of the answer may lie before the start of the recording."""


class SymbolWarning(UserWarning):
    """A symbol file does not match the recorded kernel, or some names cannot be read."""

"""`races`."""

from ...errors import ArgumentError
from ...listings.races import races_report, search_of
from .table import Session, command


@command("races", "[all]")
def _races(session: Session, how_many: str = "") -> str:
    """List the accesses of different CPUs that race, likeliest first.

    Each has a time to `seek` to. A race need not be a bug. With `all`, it also lists the pairs that
    are probably benign. This replays the recording wherever its CPUs take turns.
    """
    if how_many not in ("", "all"):
        raise ArgumentError("usage: races [all]")
    whole = bool(how_many)
    return races_report(search_of(session.recording, whole), whole, "`all`")

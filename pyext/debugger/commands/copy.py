"""The setting of calls into the guest."""

from ...errors import ArgumentError
from .table import Session, command


@command("keep-copy", "[on|off]", "on")
def _keep_copy(session: Session, setting: str = "") -> str:
    """Set whether what a called function wrote stays in view until the machine moves.

    A call, such as `print show(conf)`, runs on a copy of the machine. While this is off, the copy
    is dropped after the command, and memory shows the recording again.
    """
    if setting.lower() not in ("", "on", "off"):
        raise ArgumentError("usage: keep-copy [on|off]")
    if setting:
        session.keeps_copy = setting.lower() == "on"
    return (
        f"a call's copy lasts until {'the next move' if session.keeps_copy else 'its command ends'}"
    )

"""The settings of single steps."""

from ...errors import ArgumentError
from .table import Session, command


@command("enter-handlers", "[on|off]", "on")
def _enter_handlers(session: Session, setting: str = "") -> str:
    """Set whether single steps enter interrupt and fault handlers.

    While it is off, a step passes over any handler that returns. A breakpoint in the handler still
    stops the step.
    """
    if setting.lower() not in ("", "on", "off"):
        raise ArgumentError("usage: enter-handlers [on|off]")
    if setting:
        session.enter_handlers = setting.lower() == "on"
    return f"single steps {'enter' if session.enter_handlers else 'pass over'} handlers"

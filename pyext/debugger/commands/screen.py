"""`screen`: what the guest's screen shows."""

import os
from pathlib import Path

from ...errors import ArgumentError
from ...listings.screen import save_picture
from ...text.notation import printable
from .table import Session, command


@command("screen", "[FILE]", "now.png")
def _screen(session: Session, name: str = "") -> str:
    """Show the text on the guest's screen, or write the screen into a PNG file."""
    now, screen = session.machine.time, session.machine.screen()
    if name and not session.may_write_files:
        raise ArgumentError(f"`backwalk serve` writes no files; run `backwalk screen --at {now}`")
    if name:
        path = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 - which raises nothing
        return printable(save_picture(screen, now, path))
    if screen.text is None:
        return f"the screen shows {screen.width}x{screen.height} graphics; `screen FILE` saves them"
    return screen.text.rstrip() or ("the screen is blank" if screen.is_on else "the display is off")

"""`backwalk screen`."""

import sys
from pathlib import Path

import click

from ..errors import ArgumentError
from ..listings.screen import save_picture
from ..recording import Recording
from ..text.notation import parse_time
from .options import recording_argument
from .output import say


@click.command()
@recording_argument
@click.option("--at", default="end", metavar="T", help="A time or a bookmark.  [default: end]")
@click.option(
    "-o",
    "--output",
    metavar="FILE.png",
    help="Write a picture there, or with - to standard output.",
)
def screen(path: str, at: str, output: str | None) -> None:
    """Show the guest's screen at one time, as text or as a picture.

    Without -o, it prints the rows of a text mode.
    """
    with Recording(path) as recording, recording.replay() as machine:
        machine.seek(time := parse_time(at, recording))
        shown = machine.screen()
    if output == "-":
        sys.stdout.buffer.write(shown.png())
    elif output is not None:
        say(save_picture(shown, time, Path(output)))
    elif shown.text is None:
        raise ArgumentError(
            f"at time {time} the screen shows {shown.width}x{shown.height} graphics, and no text; "
            "add -o FILE.png"
        )
    elif shown.is_on:
        sys.stdout.write(shown.text)
    else:
        say(f"the display is off at time {time}")

"""`backwalk console`."""

import sys

import click

from ..listings.console import senders, timed_output
from ..recording import Recording
from ..text import terminal
from .options import recording_argument
from .output import say


@click.command()
@recording_argument
@click.option(
    "--times", is_flag=True, help="Start each line with the time and the CPU of its first byte."
)
@click.option("--raw", is_flag=True, help="Write the bytes as they were sent, escapes and all.")
def console(path: str, times: bool, raw: bool) -> None:
    """Print the guest's serial output, as a terminal shows it."""
    if times and raw:
        raise click.UsageError("give --times or --raw, not both")
    with Recording(path) as recording:
        output, sent_at = timed_output(recording)
        hint = "; `backwalk screen` shows its screen" * recording.has_screen
        sent_by = senders(recording) if times and recording.cpus > 1 else None
    if not output:
        say(f"the guest printed nothing on its first serial port{hint}")
    elif raw:
        sys.stdout.buffer.write(output)
    else:
        width = len(str(sent_at[-1]))
        for line in terminal.lines(output):
            time = sent_at[line.offset]
            who = "" if sent_by is None else f"CPU {sent_by.get(time, '?')}  "
            print(f"{time:>{width}}  {who}{line.text}" if times else line.text)

"""Where a debugging session starts: its time, and the process that it follows."""

import click

from ..debugger.commands import Session
from ..listings.processes import process_summary
from ..text.notation import parse_time
from .options import starting_time
from .output import say

pid_option = click.option(
    "--pid",
    metavar="PID|NAME",
    help="Debug only this Linux process. [default: the one that runs SYMBOL_FILE, for a program]",
)


def go_to_start(session: Session, at: str | None, pid: str | None) -> None:
    recording, machine = session.recording, session.machine
    if pid is None and not recording.user_program:
        machine.seek(starting_time(at, recording))
        return
    process = recording.process(pid, machine)
    time = parse_time(at, recording, process) if at else process.program_start
    for line in process_summary(process).splitlines():
        say(line)
    machine.seek(time)
    session.follow(process)

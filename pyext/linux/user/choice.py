"""Which process to debug, and from where, given a pid, a name or only a program's file."""

import warnings

from ...errors import ArgumentError, SymbolWarning
from .life import ProcessLife
from .lives import Lives

_MOST_LISTED = 20


def _likeliest(lives: list[ProcessLife]) -> ProcessLife:
    return next((one for one in lives if one.ending and one.ending.signal), lives[0])


def choose(lives: Lives, pid: int | str | None, time: int) -> tuple[ProcessLife, int]:
    """The process, and the time at which its program starts."""
    program = lives.host_files.program
    if pid is not None:
        life = lives.of(pid, time)
    elif not program:
        raise ArgumentError("give the pid or the name of a process; `backwalk ps` lists them")
    else:
        life = _likeliest(found := lives.running(program))
        if len(found) > 1:
            pids = ", ".join(str(one.process.pid) for one in found[:_MOST_LISTED])
            warnings.warn(
                f"{len(found)} processes run {program.name}: {pids}"
                f"{' and more' * (len(found) > _MOST_LISTED)}; this is {life.process.pid}, "
                "and --pid chooses another",
                SymbolWarning,
                stacklevel=3,
            )
    image = lives.image_with(life, program) if program else None
    return life, life.start_of(image or life.lifeline.images[-1])

"""`backwalk index`."""

from pathlib import Path

import click

from ..jobs.following import await_recording
from ..jobs.scheduling import NO_FOLLOWING
from ..recording import Recording
from .options import (
    follow_option,
    jobs_option,
    recording_argument,
    scheduler_option,
)
from .output import say


@click.command()
@recording_argument
@jobs_option
@scheduler_option
@follow_option
def index(path: str, jobs: int | None, scheduler: str | None, follow: bool) -> None:
    """Build the index of written bytes and of page tables now."""
    if follow and scheduler is not None:
        raise click.UsageError(NO_FOLLOWING)
    if follow:
        await_recording(Path(path))
    with Recording(path) as recording:
        if follow:
            for _reached in recording.follow_index(jobs):
                pass
        else:
            recording.build_index(jobs, scheduler)
    say(f"{path} is indexed")

"""`backwalk disk`."""

from pathlib import Path

import click

from ..recording import Recording
from ..store.disks.rows import SECTOR
from ..text.notation import parse_time
from .options import json_option, recording_argument
from .output import print_json_list, say


@click.command()
@recording_argument
@click.option(
    "--base", type=Path, metavar="IMAGE", help="The drive's image from before or after the run."
)
@click.option(
    "--drive",
    type=int,
    metavar="N",
    help="A number that `backwalk info` lists.  [default: the first that is no flash chip]",
)
@click.option("--at", default="end", metavar="T", help="A time or a bookmark.  [default: end]")
@click.option("-o", "--output", required=True, type=Path, metavar="OUT", help="The file to write.")
@click.option("--force", is_flag=True, help="Overwrite OUT.")
@click.option(
    "--trust-base",
    is_flag=True,
    help="Accept the parts of a large base that the recorder had no time to hash.",
)
@json_option
def disk(
    path: str,
    base: Path | None,
    drive: int | None,
    at: str,
    output: Path,
    force: bool,
    trust_base: bool,
    as_json: bool,
) -> None:
    """Write a drive as it was at one time, as a raw image.

    Without --base, OUT has only the sectors that the recording knows, and zeros elsewhere. The
    first and the last sector of each known range are then listed.
    """
    with Recording(path) as recording:
        time = parse_time(at, recording)
        image = recording.write_disk(output, time, base, drive, force, trust_base)
    if as_json:
        print_json_list({"first": one.start, "last": one[-1]} for one in image.known)
    elif not base:
        for one in image.known:
            print(f"{one.start}-{one[-1]}")
    summary = f"{output} is drive {image.drive.number} at time {time}"
    if not image.is_whole:
        summary += (
            f", but only {sum(map(len, image.known))} of its {image.drive.size // SECTOR} sectors "
            "are known"
        )
    if not image.is_whole and not image.drive.file.startswith("fat:"):
        summary += f"; for all of them, give its image with --base (it was {image.drive.file})"
    say(summary)

"""`backwalk timeline`."""

import sys
from pathlib import Path

import click

from ..analysis.paging import questions
from ..errors import ArgumentError
from .options import address_in, check_is_no_file, opened, recording_argument, space_options
from .output import say

_OPENING = b"<!doctype html"


def _check_output(output: Path) -> None:
    """An earlier page may go, since it can be made again. A recording or a kernel may not."""
    if not output.absolute().parent.is_dir():
        raise ArgumentError(f"cannot write {output}: there is no folder {output.parent}")
    if output.is_file():
        with output.open("rb") as file:
            if not _OPENING.startswith(file.read(len(_OPENING)).lower()):
                raise ArgumentError(f"{output} exists and is no HTML page, so it is left alone")


@click.command()
@recording_argument
@click.argument("addresses", metavar="VADDR...", nargs=-1, required=True, type=check_is_no_file)
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FILE",
    help="The page to write, or - for standard output.",
)
@space_options("all", positional=False)
def timeline(
    path: str,
    addresses: tuple[str, ...],
    output: str,
    cr3: int | None,
    pid: int | str | None,
    symbols: Path | None,
) -> None:
    """Draw the life of some pages as one self-contained HTML page. VADDR is hex or a symbol."""

    def page() -> bytes:
        with opened(path, symbols) as recording:
            vaddrs = [address_in(address, recording) for address in addresses]
            for vaddr in vaddrs:
                questions.check_address(recording.paging_modes, vaddr)
            return recording.timeline(vaddrs, cr3, pid).encode()

    if output == "-":
        sys.stdout.buffer.write(page())
        return
    try:
        _check_output(file := Path(output))
        content = page()
        file.touch(mode=0o600)  # it has the guest's console
        file.write_bytes(content)
    except OSError as error:
        raise ArgumentError(f"cannot write {output}: {error.strerror}") from error
    say(f"wrote {output}")

"""`backwalk salvage`."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

import click

from ..errors import ArgumentError, Error
from ..recorder import completion
from ..store import SIDE_FILES, Store, writing
from ..store.copying.layout import copy_in_order
from ..store.opening import recognise
from ..store.repair.salvage import salvage as salvage_file
from ..store.sqlite.files import RawFile
from .options import recording_argument
from .output import say


@click.command()
@recording_argument
@click.option("-o", "--output", required=True, type=Path, metavar="FILE", help="The file to write.")
def salvage(path: str, output: Path) -> None:
    """Copy what can be read of a damaged recording into a new file, without the index."""
    for taken in (f"{output}{suffix}" for suffix in ("", *SIDE_FILES)):
        if os.path.lexists(taken):
            raise ArgumentError(f"{taken} already exists")
    try:
        with (
            closing(RawFile(Path(os.path.realpath(path)), path)) as file,
            tempfile.TemporaryDirectory(dir=output.parent) as work,
        ):
            recognise(file)
            if file.has_recorder():
                raise ArgumentError(f"{path} is still being recorded; `backwalk trim` copies it")
            salvage_file(file, draft := Path(work, "draft"))
            with closing(Store(draft)) as salvaged:
                completion.catch_up(salvaged)
                end = salvaged.end
            with writing(draft) as db:
                if db.execute(
                    "DELETE FROM facts WHERE name = 'end' AND value > ?", (end,)
                ).rowcount:
                    db.execute("UPDATE facts SET value = 0 WHERE name = 'complete'")
                    db.execute("DELETE FROM facts WHERE name = 'ended_by'")
            copy_in_order(draft, result := Path(work, "result"), file.key)
            result.rename(output)
    except OSError as error:
        raise Error(f"cannot write {output}: {error.strerror}") from error
    say(f"{output} reaches time {end}; `backwalk verify` tells whether all of that replays")

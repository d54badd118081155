"""The file that a recorder writes: from the draft with its schema to the note of its ending."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import BinaryIO

from .. import store
from ..encryption.keys import Key
from ..errors import ArgumentError, Error
from ..store import disk_table, tail_table, waypoints
from ..store.sqlite.connection import note_end
from ..store.sqlite.files import check_overwrite, lock_as_recorder
from .arguments import Plan
from .ending import EndedBy


def is_named(file: BinaryIO, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    return False


def note_ending(output: Path, ended_by: EndedBy) -> None:
    with store.writing(output) as db:
        db.execute("BEGIN IMMEDIATE")
        db.execute("UPDATE facts SET value = 1 WHERE name = 'complete'")
        db.execute("INSERT INTO facts VALUES ('ended_by', ?)", (ended_by.value,))
        note_end(db)
        db.commit()


def _draft_of(output: Path) -> Path:
    """The engine renames it once it is a recording, and only that replaces an old file."""
    return Path(f"{output}-draft")


def _with_side_files(path: Path) -> list[Path]:
    return [Path(f"{path}{suffix}") for suffix in ("", *store.SIDE_FILES)]


def remove(output: Path) -> None:
    for path in _with_side_files(_draft_of(output)):
        path.unlink(missing_ok=True)


def check_output(output: Path, planned: Plan, force: bool) -> None:
    if not output.absolute().parent.is_dir():
        raise ArgumentError(f"cannot write {output}: its folder does not exist")
    if output.exists() and not output.is_file():
        raise ArgumentError(f"cannot write {output}: it exists, and is not a regular file")
    if output.resolve() in [path.resolve() for path in planned.inputs]:
        raise ArgumentError(f"cannot write {output}: the guest boots from it, or has it as a disk")
    check_overwrite([_draft_of(output), *_with_side_files(output)], force)


def create(
    output: Path, qemu_arguments: Sequence[str], accel: str, limits: dict[str, int], key: Key | None
) -> BinaryIO:
    """The recording is live until the returned file is closed."""
    facts: dict[str, str | int | bytes] = {
        "accel": accel,
        "arguments": json.dumps(list(qemu_arguments)),
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "backwalk": version("backwalk"),
        "complete": 0,
        **limits,
    }
    if accel == "kvm":
        facts |= {"patched_bytes": 0, "diverged_intervals": 0}
    try:
        remove(output)
        store.create(_draft_of(output), facts, key)
        with store.writing(_draft_of(output)) as db:
            disk_table.add(db)
            tail_table.add(db)
            if accel == "kvm":
                waypoints.add_tables(db)
        return lock_as_recorder(_draft_of(output))
    except OSError as error:
        raise Error(f"cannot write {output}: {error.strerror}") from error

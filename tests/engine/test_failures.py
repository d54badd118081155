"""A request that fails leaves by a longjmp, and must still release all that it holds."""

import os
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import zstandard

import backwalk
from rig.command import children_of
from rig.log_format import pack

ROUNDS = 2000
# Each of these failures holds a CPU state of over 2 KiB.
MOST_GROWTH_KIB = 512


def heap_kib(pid):
    return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


@pytest.mark.parametrize(
    "forge",
    [lambda old: old[:-1], lambda old: pack(zstandard.decompress(old) + b"\0")],
    ids=["while-it-is-read", "while-it-is-restored"],
)
def test_memory_stays_flat_when_a_checkpoint_fails(busy, tmp_path, forge):
    path = shutil.copyfile(busy.path, tmp_path / "busy.db")
    with closing(sqlite3.connect(path)) as db, db:
        time, old = db.execute("SELECT time, memory_map FROM checkpoints WHERE id = 3").fetchone()
        db.execute("UPDATE checkpoints SET memory_map = ? WHERE id = 3", [forge(old)])
    others = set(children_of(os.getpid()))
    with backwalk.open(path) as recording:
        machine = recording.replay()

        def fail(rounds):
            for _ in range(rounds):
                with pytest.raises(backwalk.DamageError, match="checkpoint"):
                    machine.seek(time)

        fail(50)
        [engine] = set(children_of(os.getpid())) - others
        before = heap_kib(engine)
        fail(ROUNDS)
        assert heap_kib(engine) - before < MOST_GROWTH_KIB

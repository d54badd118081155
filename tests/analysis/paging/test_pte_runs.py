"""Changes that are stored as runs come back one by one, through the view and each query."""

import random
import sqlite3
from contextlib import closing

import pytest

from backwalk.analysis.paging import mappings, space
from backwalk.host.installed import SCHEMA
from backwalk.store.tables import pte_runs

COLUMNS = "entry, time, turn, level, old, new, writer, rip, cr3, cpu"
TABLE = 0x5000


class Rows:
    def __init__(self, db):
        self.rows = lambda query, *values: db.execute(query, values).fetchall()


def sweeps(dice):
    """Rows of entries that change at a steady pace, with a flaw now and then."""
    time = 0
    for _ in range(300):
        pace, first = dice.choice([0, 1, 300, 4096, 4097]), dice.randrange(40)
        old, new = (dice.choice([0, 0x3067, 0x9067, 0x9067 - 2**63, 2**52 - 0x3FFF]) for _ in "on")
        old_step, new_step = dice.choices([0, 4096, 4096, 8192], k=2)
        for n in range(dice.randrange(40)):
            time += pace + (dice.random() < 0.02)
            rip = 7 + (dice.random() < 0.02)
            values = old + n * old_step, new + n * new_step
            yield TABLE + 8 * (first + n), time, 0, 1, *values, 0, rip, 0x1000, 0
        time += 1


@pytest.fixture(scope="module")
def stored():
    changes = list(sweeps(random.Random(1)))
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript((SCHEMA / "index.sql").read_text())
        insert = f"INSERT INTO pte_runs ({pte_runs.COLUMNS}) VALUES ({'?, ' * 13} 0)"
        db.executemany(insert, pte_runs.packed(changes))
        yield changes, Rows(db)


def target_of(change):
    old, new = change[4:6]
    return new & 0xFFFFFFFFFF000 if new & 1 and (old ^ new) & 0xFFFFFFFFFF081 else None


def test_the_view_has_each_change(stored):
    changes, store = stored
    assert store.rows("SELECT DISTINCT count FROM pte_runs ORDER BY 1") == [(1,), (4,), (16,)]
    found = store.rows(f"SELECT {COLUMNS}, target FROM pte_changes ORDER BY time, entry")
    assert found == [(*change, target_of(change)) for change in changes]


def test_each_query_finds_the_changes_within_runs(stored):
    (changes, store), dice = stored, random.Random(2)
    for _ in range(60):
        since, until = sorted(dice.choice(changes)[1] + dice.randrange(2) for _ in "su")
        chosen = dice.choice(changes)
        earlier = [change for change in changes if change[1] < until]
        own = [change for change in earlier if change[0] == chosen[0] and change[1] >= since]
        assert store.rows(pte_runs.of_entry(COLUMNS), chosen[0], since, until) == own
        latest = pte_runs.of_entry(COLUMNS, order="DESC", limit=2)
        assert store.rows(latest, chosen[0], since, until) == own[::-1][:2]

        last = {change[0]: change[5] for change in earlier}
        present = {(at - TABLE) // 8: new % 2**64 for at, new in last.items() if new & 1}
        assert dict(space._entries(store, TABLE, space.Paging.FOUR_LEVEL, 1, until)) == present

        target = target_of(chosen) or 0x9000
        pointing = [(*one[:3], one[5]) for one in earlier if target_of(one) == target]
        before = {one[0]: one for one in pointing if one[1] < since}
        expected = [*before.values(), *(one for one in pointing if one[1] >= since)]
        assert sorted(mappings._changes_to(store, target, range(since, until))) == sorted(expected)


def test_no_run_encloses_a_birth():
    changes = [(TABLE + 8 * n, 10 * n, 0, 1, 1, 0, 0, 0, 0, 0) for n in range(16)]
    assert [run[1] for run in pte_runs.packed(changes)] == [16]
    assert [run[1] for run in pte_runs.packed(changes, [55])] == [4, 1, 1, 1, 1, 4, 4]

"""The index against an oracle that single-steps, in each paging mode."""

import shutil
import sqlite3
from contextlib import closing

import pytest

import backwalk
from backwalk.analysis.index import building
from backwalk.engine.pool import EnginePool
from backwalk.store import Store
from backwalk.text.progress import no_progress_bar
from rig.kernels import recorded
from rig.table_oracle import Oracle, per_step

PLAIN, WINDOW, LOADED, LARGE = 0x40000000, 0x40002000, 0x40004000, 0x40400000
MOVING, MIRROR, HUGE = 0x40800000, 0x40C00000, 0x80000000
VADDRS = (
    PLAIN,
    WINDOW,
    LOADED,
    LARGE,
    LARGE + 0x1000,
    MOVING,
    MOVING + 0x1000,
    MIRROR,
    HUGE,
    0x100000,
)
MODES = {"32-bit": 1, "32-bit-pse": 2, "pae": 3, "4-level": 4, "5-level": 5}


@pytest.fixture(scope="module", params=MODES)
def world(request, folder):
    # Short intervals, so that tables are filled in one, linked in another and freed in a third.
    run = recorded("tables", MODES[request.param], folder, "-vga", "none", checkpoint_steps=1009)
    assert run.console.endswith("done\n")
    shutil.copyfile(run.path, run.path.with_suffix(".bare"))
    with backwalk.open(run.path) as recording, recording.replay() as machine:
        recording.build_index(jobs=4)
        run.run_to(recording, machine, "start")
        pool = range(run.symbols["pool"], run.symbols["pool_end"])
        oracle = Oracle(machine, MODES[request.param], pool, VADDRS)
        oracle.step_to(recording.end)
        yield run, recording, oracle


def rows(path, query):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(query).fetchall()


def test_the_index_holds_exactly_the_changes_to_tables(world):
    run, recording, oracle = world
    entries = rows(run.path, "SELECT DISTINCT entry FROM pte_changes")
    indexed = [change for (entry,) in entries for change in recording.entry_history(entry)]
    assert per_step(indexed) == oracle.changes
    assert {change.by for change in indexed} == {"cpu", "mmu", "dma"}
    assert oracle.changes < {*oracle.changes, *oracle.last_change.values()}, "no frame became data"


def test_each_address_has_its_history_in_each_address_space(world):
    _, recording, oracle = world
    roots = {root for _, root, _ in oracle.histories}
    assert len(roots) == 2
    for vaddr in VADDRS:
        for level in (None, 1, 2, 3, 4, 5):
            everywhere = set()
            for root in roots:
                expected = oracle.histories.get((vaddr, root, level), set())
                assert per_step(recording.pte_history(vaddr, root, level)) == expected
                everywhere |= expected
            changes = recording.pte_history(vaddr, level=level)
            assert per_step(changes) == everywhere
            assert len(set(changes)) == len(changes)
            assert [c.time for c in changes] == sorted(c.time for c in changes)


def test_a_span_or_a_last_flip_is_a_part_of_the_whole_history(world):
    _, recording, oracle = world
    for vaddr in VADDRS:
        for root in (None, *{root for _, root, _ in oracle.histories}):
            whole = recording.pte_history(vaddr, root)
            for time in {recording.end, *(c.time + step for c in whole[::2] for step in (0, 1))}:
                before = [change for change in whole if change.time < time]
                assert recording.pte_history(vaddr, root, end=time) == before
                assert recording.pte_history(vaddr, root, start=time) == whole[len(before) :]
                for bit in ("P", "A", "D", "PS"):
                    # A split takes PS away. The other bits of the new link are no page's.
                    own = [c for c in before if bit == "PS" or c.level == 1 or c.new & 0x81 != 1]
                    sets = [None, *(change for change in own if bit in change.set)]
                    clears = [None, *(change for change in own if bit in change.cleared)]
                    assert recording.when_set(vaddr, bit, root, time) == sets[-1]
                    assert recording.when_cleared(vaddr, bit, root, time) == clears[-1]


def test_the_mmu_is_named_for_the_logged_bits_and_no_others(world):
    run, recording, _ = world
    logged = [(event.time, event.address, event.value) for event in recording.events("mmu")]
    named = rows(run.path, "SELECT time, entry, new - old FROM pte_changes WHERE \"by\" = 'mmu'")
    assert sorted(named) == sorted(logged)


def test_two_changes_in_one_step_keep_their_order(world):
    _, recording, _ = world
    _mapped, walked, stored = recording.pte_history(WINDOW)[:3]
    assert (walked.by, walked.set) == ("mmu", {"A", "D"})
    assert (stored.by, stored.set, stored.time) == ("cpu", {"bit10"}, walked.time)


def test_what_is_stored_in_an_absent_entry_is_no_bits(world):
    _, recording, oracle = world
    absent = {change.entry for change in oracle.changes if change.new and not change.new & 1}
    changes = [change for entry in absent for change in recording.entry_history(entry)]
    assert {change.set for change in changes if not change.new & 1} == {frozenset()}
    assert {change.cleared for change in changes if not change.old & 1} == {frozenset()}


def test_a_store_from_before_the_link_sets_all_of_the_entrys_bits(world):
    _, recording, _ = world
    filled = recording.when_set(PLAIN, "present")
    assert (filled.origin, filled.old & 1) == (True, 1)
    assert (filled.set, filled.cleared) == ({"P", "RW"}, set())


def test_one_job_builds_the_same_index_as_four(world):
    run, _, _ = world
    serial = run.path.with_suffix(".bare")
    with backwalk.open(serial) as recording:
        recording.build_index(jobs=1)
    for table in ("pte_changes", "root_changes", "link_changes", "table_births", "table_links"):
        assert rows(serial, f"SELECT * FROM {table}") == rows(run.path, f"SELECT * FROM {table}")


@pytest.mark.long
def test_an_index_that_grows_step_by_step_is_the_same(world, tmp_path, monkeypatch):
    run, _, _ = world
    path = shutil.copyfile(run.path, tmp_path / "growing.db")
    with closing(sqlite3.connect(path)) as db:
        db.executescript(
            "DELETE FROM facts WHERE name = 'indexed_until'; PRAGMA journal_mode = WAL"
        )
    monkeypatch.setattr(building, "_MOST_ROWS_BESIDE_RECORDER", 1)
    with closing(Store(path)) as store, EnginePool(path, 1) as pool:
        store.live = True
        building.build(store, pool, no_progress_bar)
        store.live = False
        building.build(store, pool, no_progress_bar)
    for table in ("pte_changes", "root_changes", "link_changes", "table_births", "table_links"):
        assert rows(path, f"SELECT * FROM {table}") == rows(run.path, f"SELECT * FROM {table}")


@pytest.mark.filterwarnings("ignore::backwalk.CutOffWarning")
@pytest.mark.long
def test_a_trimmed_recording_answers_as_the_whole_does(world, tmp_path):
    _, whole, _ = world
    times = sorted({event.time for event in whole.events("mmu", whole.checkpoints[-1000])})
    for start in times[len(times) // 4 :: len(times) // 4]:
        whole.trim(tmp_path / "cut.db", start, force=True)
        with backwalk.open(tmp_path / "cut.db") as part:
            for vaddr in VADDRS:
                assert per_step(part.pte_history(vaddr)) == per_step(
                    whole.pte_history(vaddr, start=start)
                )
            for time in (start, times[-1]):
                assert part.address_space(time) == whole.address_space(time)

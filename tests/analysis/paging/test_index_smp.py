"""The index of a guest whose CPUs share, swap and leave roots, against single steps."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

import backwalk
from backwalk.analysis.index import building
from backwalk.engine.pool import EnginePool
from backwalk.host.installed import SCHEMA
from backwalk.store import Store
from backwalk.text.progress import no_progress_bar
from rig.command import output_of
from rig.flight import rows
from rig.kept import FOLDER, answers_of, unpacked
from rig.kernels import recorded
from rig.table_oracle import Oracle, per_step

PLAIN, CONTENDED, LATE, DOOR = VADDRS = 0x40000000, 0x40001000, 0x40400000, 0x40800000
TABLES = "pte_changes root_changes link_changes table_births table_links idle_roots".split()
FLIPS = 6
LONG = pytest.mark.long


@pytest.fixture(
    scope="module",
    params=[4, pytest.param(2, marks=LONG), pytest.param(3, marks=LONG)],
    ids="paging-{}".format,
)
def world(request, tmp_path_factory):
    folder, machine = tmp_path_factory.mktemp("roots"), ("-smp", "3", "-vga", "none")
    run = recorded("shared_roots", request.param, folder, *machine, checkpoint_steps=1009)
    shutil.copyfile(run.path, run.path.with_suffix(".bare"))
    with backwalk.open(run.path) as recording, recording.replay() as machine:
        recording.build_index(jobs=4)
        began = run.run_to(recording, machine, "start")
        pool = range(run.symbols["pool"], run.symbols["pool_end"])
        oracle = Oracle(machine, request.param, pool, VADDRS)
        oracle.step_to(recording.end)
        yield run, recording, oracle, began


def index_of(path):
    return {table: sorted(rows(path, f"SELECT * FROM {table}")) for table in TABLES}


def test_the_index_holds_exactly_the_changes_of_every_cpu(world):
    run, recording, oracle, _ = world
    entries = rows(run.path, "SELECT DISTINCT entry FROM pte_changes")
    indexed = [change for (entry,) in entries for change in recording.entry_history(entry)]
    assert per_step(indexed) == oracle.changes
    assert {(c.by, c.cpu) for c in indexed} == {(by, n) for by in ("cpu", "mmu") for n in range(3)}
    assert {change.cpu for change in indexed if change.origin} == {0, 1, 2}
    assert oracle.changes < {*oracle.changes, *oracle.last_change.values()}, "no frame became data"


def test_each_address_has_its_history_in_each_address_space(world):
    run, recording, oracle, _ = world
    assert {root for _, root, _ in oracle.histories} == set(run.reports.values())
    for vaddr in VADDRS:
        for root in run.reports.values():
            for level in (None, 1, 2):
                expected = oracle.histories.get((vaddr, root, level), set())
                assert per_step(recording.pte_history(vaddr, root, level)) == expected


def test_each_flip_names_the_cpu_whose_bit_it_is(world):
    run, recording, *_ = world
    _mapped, *flips = history = recording.pte_history(CONTENDED)
    assert sorted(change.cpu for change in flips) == sorted([0, 1, 2] * FLIPS)
    assert all(change.old ^ change.new == 0x200 << change.cpu for change in flips)
    cpus = [change.cpu for change in history]
    listed = json.loads(output_of("pte", run.path, hex(CONTENDED), "--json", "--cpu", 2))
    assert [change["cpu"] for change in listed] == [2] * FLIPS
    header, *lines = map(str.split, output_of("pte", run.path, hex(CONTENDED)).splitlines())
    assert [int(line[header.index("cpu")]) for line in lines] == cpus
    query = f"SELECT cpu FROM pte_changes_hex WHERE entry = '{flips[0].entry:#x}' ORDER BY time"
    assert rows(run.path, query) == [(cpu,) for cpu in cpus]


def test_the_default_address_space_is_that_of_the_running_or_the_chosen_cpu(world):
    run, recording, *_ = world
    time = recording.pte_history(CONTENDED)[0].time
    with recording.replay() as machine:
        machine.seek(time)
        frames = [cpu.translate(PLAIN) for cpu in machine.cpus]
    assert len(set(frames)) == 3
    for cpu, frame in [(None, frames[0]), *enumerate(frames)]:
        regions = recording.address_space(time, cpu=cpu)
        assert [region.paddr for region in regions if region.vaddr == PLAIN] == [frame]
    listed = json.loads(output_of("space", run.path, "--at", time, "--cpu", 2, "--json"))
    assert frames[2] in [region["paddr"] for region in listed]
    started = [event.time for event in recording.events("reset", cpu=1)][-1] + 1
    for arguments, cause in [
        ({"time": started}, "paging is off on CPU 1"),
        ({"time": time, "cpu": 3}, "there is no CPU 3: the recording has CPUs 0 to 2"),
        ({"time": time, "cpu": 1, "cr3": 0x1000}, "only one of"),
    ]:
        with pytest.raises(backwalk.ArgumentError, match=cause):
            recording.address_space(**arguments)


def test_mappings_and_working_sets_cover_the_roots_of_all_cpus(world):
    run, recording, _, began = world
    used = {run.reports["shared"], run.reports["other"]}
    for exact in (False, True):
        pages = [page for page in recording.working_set(began, exact=exact) if page.vaddr == PLAIN]
        assert {root for page in pages if page.dirtied for root in page.roots} == used
    for root in used:
        frame = recording.pte_history(PLAIN, root)[0].new & ~0xFFF
        assert {m.roots for m in recording.mappings(frame) if m.vaddr == PLAIN} == {(root,)}


@LONG
def test_an_index_that_grows_step_by_step_on_one_job_is_the_same(world, monkeypatch):
    run, *_ = world
    with closing(sqlite3.connect(path := run.path.with_suffix(".bare"))) as db:
        db.execute("PRAGMA journal_mode = WAL")
    monkeypatch.setattr(building, "_MOST_ROWS_BESIDE_RECORDER", 1)
    with closing(Store(path)) as store, EnginePool(path, 1) as pool:
        store.live = True
        building.build(store, pool, no_progress_bar)
        store.live = False
        building.build(store, pool, no_progress_bar)
    assert index_of(path) == index_of(run.path)


@pytest.mark.filterwarnings("ignore::backwalk.CutOffWarning")
def test_a_trimmed_recording_knows_the_roots_of_parked_cpus(world, tmp_path):
    run, whole, *_ = world
    closed = [c.time for c in whole.pte_history(DOOR, run.reports["shared"]) if not c.new]
    for start in (closed[0] + 1, whole.pte_history(CONTENDED)[0].time):
        whole.trim(tmp_path / "cut.db", start, force=True)
        with backwalk.open(tmp_path / "cut.db") as part:
            for vaddr in (PLAIN, CONTENDED):
                expected = whole.pte_history(vaddr, run.reports["shared"], start=start)
                assert part.pte_history(vaddr, run.reports["shared"]) == expected
            assert part.pte_history(CONTENDED) == whole.pte_history(CONTENDED, start=start)
            for cpu in range(3):
                assert part.address_space(start, cpu=cpu) == whole.address_space(start, cpu=cpu)


def test_a_root_has_two_formats_at_once_and_outlives_an_unplugged_cpu(tmp_path):
    run = recorded("parting_roots", 1, tmp_path, "-smp", "3", "-vga", "none")
    with backwalk.open(run.path) as recording:
        assert [event.cpu for event in recording.events("reset") if not event.size] == [2]
        history = recording.pte_history(PLAIN)
    # Frame 6 is mapped when that root no longer maps the kernel.
    assert [(c.new - 0x200000 >> 12, c.cpu) for c in history] == [(n, n == 2) for n in range(6)]
    query = f"SELECT paging, live FROM root_changes WHERE address = {run.reports['first']}"
    assert rows(run.path, f"{query} ORDER BY time") == [(1, 1), (2, 1), (2, 0)]


def test_the_index_that_format_1_had_is_built_again(tmp_path, cache):
    path = unpacked("tcg", tmp_path, 1)
    with closing(sqlite3.connect(path)) as db:
        db.executescript((SCHEMA / "migrations" / "format-1-index.sql").read_text())
        db.executescript(
            "INSERT INTO pte_changes VALUES (0, 0, 0, 1, 0, 1, 0, 0, 0, 0);"
            "INSERT INTO facts SELECT 'indexed_until', max(time) FROM checkpoints"
        )
    assert answers_of(path) == json.loads((FOLDER / "format-1-tcg.json").read_text())

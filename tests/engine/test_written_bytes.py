"""The index of written bytes: it has what a trace sees, and it changes no answer."""

import random
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import backwalk as api
from backwalk import StopReason, Trigger
from backwalk.store.sqlite.reader import Reader
from rig.command import backwalk, output_of
from rig.kept import unpacked
from rig.kernels import Run, compiled, recorded, small_machine
from rig.leaks import use_key_file
from rig.written_bytes import CODE, Writes, compare_interval, random_runs, read_blocks, stops_of

# As in tests/guests/dma_aliases.c, with how often each is written.
ALIASES = {0x40000010: 6, 0x40001010: 6, 0x40401010: 2, 0x50000010: 6}
INTERVAL_STEPS = 9973


def execute(path, statement, *values):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement, values).fetchall()


def indexed_from_main(run, path):
    """A copy without the firmware, which is long."""
    with api.open(run.path) as recording, recording.replay() as machine:
        recording.trim(path, start=run.run_to(recording, machine, "guest_main"))
    with api.open(path) as recording:
        recording.build_index()
    return Run(path, run.kernel, run.console)


@pytest.fixture(scope="module")
def aliases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aliases")
    run = recorded("dma_aliases", 4, folder, checkpoint_steps=INTERVAL_STEPS)
    return indexed_from_main(run, folder / "indexed.db")


def compare_with_trace(path, every=1):
    """Return the addresses that the index has and a trace has not."""
    extra = set()
    with api.open(path) as recording:
        recording.build_index()
        store = recording._store
        writes = Writes(recording) if every == 1 else None
        for interval in store.intervals[::every]:
            span = store.span_of(interval)
            block = read_blocks(store.path, f"(level, number) = (0, {interval})")[0, interval]
            its = writes or Writes(recording, span.start, span.stop)
            extra.update(compare_interval(block, its, span))
    return extra


def compare_runs(path, count, start=0):
    with api.open(path) as recording:
        recording.build_index()
        writes = Writes(recording, start)
        runs = list(random_runs(writes, range(max(start, recording.start), recording.end), count))
        stops = stops_of(recording, runs)
        assert stops == stops_of(recording, runs, shortcuts=False)
    for (trigger, since, limit), stop in zip(runs, stops, strict=True):
        if trigger.physical:
            times = writes.times_of(trigger.address, trigger.size).tolist()
            ahead = [time + 1 for time in times if since <= time < limit]
            behind = [time for time in reversed(times) if limit <= time < since]
            assert stop.time == next(iter(ahead + behind), limit)
    assert {stop.reason for stop in stops} == {StopReason.WRITE, StopReason.LIMIT}


def test_it_has_exactly_the_bytes_that_a_trace_sees(busy, tmp_path):
    path = indexed_from_main(busy, tmp_path / "run.db").path
    assert compare_with_trace(path) == set()
    compare_runs(path, 20)
    compare_breakpoints(path, 20)


@pytest.mark.long
def test_stores_by_helpers_and_across_pages_are_there(tmp_path):
    run = indexed_from_main(recorded("accesses", 4, tmp_path), tmp_path / "run.db")
    # To a watchpoint, XSAVE writes all of its area, and not just the parts that it fills.
    area = {*range(0x202F00, 0x203000), *range(0x204000, 0x204240)}
    assert compare_with_trace(run.path) <= area


def test_several_cpus(relay, tmp_path):
    path = indexed_from_main(relay.run, tmp_path / "run.db").path
    assert compare_with_trace(path) == set()
    compare_runs(path, 15)
    compare_breakpoints(path, 15)


@pytest.mark.parametrize("kept", [("kvm", 2), ("tcg", 1)], ids=str)
def test_a_recording_from_kvm_and_one_of_the_released_format(kept, tmp_path, cache):
    path = unpacked(kept[0], tmp_path, kept[1])
    assert compare_with_trace(path) == set()
    compare_runs(path, 15)


def test_a_block_is_the_union_of_its_intervals(aliases):
    blocks = read_blocks(aliases.path, f"first_key < {CODE << 56}")
    upper = [(level, number) for level, number in blocks if level]
    assert len(upper) > 4
    for level, number in upper:
        parts = [one for (its, n), one in blocks.items() if not its and n >> 4 * level == number]
        assert blocks[level, number].keys() == {key for part in parts for key in part}
        for key, page in blocks[level, number].items():
            assert ((page >= 0) == np.any([p[key] >= 0 for p in parts if key in p], 0)).all()


def all_hits(recording, trigger, shortcuts=True, backwards=False):
    with recording.replay() as machine:
        machine.take_shortcuts(shortcuts)
        start, limit = (recording.start, recording.end)[:: -1 if backwards else 1]
        machine.seek(start)
        found = iter(lambda: machine.run(limit, trigger), None)
        return list(iter(lambda: (stop := next(found)).address and stop, None))


def check_aliases(path, reports):
    with api.open(path) as recording:
        recording.build_index()
        for address, count in {**ALIASES, reports["table_entry"]: 6}.items():
            watch = Trigger(StopReason.WRITE, address, 4)
            hits = all_hits(recording, watch, shortcuts=False)
            assert len(hits) == count
            assert all_hits(recording, watch) == hits
            assert all_hits(recording, watch, backwards=True)[-1].time <= hits[0].time - 1


def test_dma_and_the_mmu_hit_through_mappings_that_come_and_go(aliases):
    check_aliases(aliases.path, aliases.reports)


@pytest.mark.long
@pytest.mark.parametrize("paging", [2, 3, 5])
@pytest.mark.parametrize("steps", [None, 9973])
def test_the_same_in_other_paging_modes(paging, steps, tmp_path):
    run = recorded("dma_aliases", paging, tmp_path, checkpoint_steps=steps)
    check_aliases(indexed_from_main(run, tmp_path / "run.db").path, run.reports)


def cost_of(path, trigger):
    """The time of the last hit, and the steps that it takes to find it and then to go there."""
    with api.open(path) as recording, recording.replay() as machine:
        machine._cursor._searcher._most_at_once = 1
        machine.seek(recording.end)
        before = machine._engine.steps_replayed()
        stop = machine.run(0, trigger)
        assert stop.reason is trigger.reason
        return stop.time, machine._engine.steps_replayed() - before


def cost_of_the_quiet_byte(path, run, physical=True):
    return cost_of(path, Trigger(StopReason.WRITE, run.symbols["neighbours"] + 31, 1, physical))


@pytest.fixture
def unindexed(aliases, tmp_path):
    path = shutil.copyfile(aliases.path, tmp_path / "unindexed.db")
    execute(path, "DELETE FROM facts WHERE name = 'indexed_until'")
    return path


@pytest.mark.parametrize("physical", [True, False])
def test_a_quiet_byte_in_a_busy_line_costs_one_interval(aliases, unindexed, physical, monkeypatch):
    time, steps = cost_of_the_quiet_byte(unindexed, aliases, physical)
    assert steps > 100 * INTERVAL_STEPS
    queries, rows = [], Reader.rows
    monkeypatch.setattr(Reader, "rows", lambda *them: queries.append(them[1]) or rows(*them))
    again, steps = cost_of_the_quiet_byte(aliases.path, aliases, physical)
    assert again == time
    assert steps <= 2 * INTERVAL_STEPS
    assert 0 < sum("FROM written_bytes" in query for query in queries) < 64


def compare_breakpoints(path, count, start=0):
    """At and beside instructions that ran, the rare ones as often as the others."""
    dice = random.Random(1)
    with api.open(path) as recording:
        recording.build_index()
        ran = recording.trace(start, access="x").read_all()["vaddr"].unique().to_pylist()
        times = range(max(start, recording.start), recording.end)
        runs = [
            (
                Trigger(StopReason.BREAKPOINT, dice.choice(ran) + dice.choice([0, 0, 0, 1, 16])),
                *dice.sample([dice.choice(times), dice.choice([times[0], times.stop])], 2),
            )
            for _ in range(count)
        ]
        stops = stops_of(recording, runs)
        assert stops == stops_of(recording, runs, shortcuts=False)
    assert {stop.reason for stop in stops} == {StopReason.BREAKPOINT, StopReason.LIMIT}


def test_a_breakpoint_beside_busy_code_costs_one_interval(aliases, unindexed):
    def cost(path):
        return cost_of(path, Trigger(StopReason.BREAKPOINT, aliases.symbols["run_once"]))

    (time, slow), (again, quick) = cost(unindexed), cost(aliases.path)
    assert (again, quick <= 2 * INTERVAL_STEPS, slow > 50 * INTERVAL_STEPS) == (time, True, True)


def test_a_breakpoint_hits_where_the_fetch_faults(aliases):
    with api.open(aliases.path) as recording:
        trigger = Trigger(StopReason.BREAKPOINT, 0x40004000)
        assert all_hits(recording, trigger) == all_hits(recording, trigger, shortcuts=False) != []


def test_a_breakpoint_still_stops_a_run_where_nothing_is_written(aliases):
    quiet = aliases.symbols["neighbours"] + 31
    triggers = [
        Trigger(StopReason.ACCESS, 0x40001010),
        Trigger(StopReason.WRITE, quiet),
        Trigger(StopReason.READ, 0x40003000),
        Trigger(StopReason.BREAKPOINT, aliases.symbols["transfer"]),
    ]
    with api.open(aliases.path) as recording:
        for backwards in (False, True):
            hits = all_hits(recording, triggers, backwards=backwards)
            assert hits == all_hits(recording, triggers, False, backwards)
            assert {hit.address for hit in hits} == {one.address for one in triggers}


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM written_bytes WHERE rowid % 3 = 0",
        "UPDATE written_bytes SET data = substr(data, 1, length(data) - 1)",
        "UPDATE written_bytes SET data = CAST(substr(data, 1, 40) || substr(data, 42) AS BLOB)",
        "UPDATE written_bytes SET data = 7",
        "UPDATE written_bytes SET data = (SELECT data FROM written_bytes ORDER BY 1 LIMIT 1)",
        "UPDATE OR REPLACE written_bytes SET number = number - 1",
        "DROP TABLE written_bytes",
    ],
)
def test_a_damaged_index_gives_the_same_answers(aliases, damage, tmp_path):
    path = shutil.copyfile(aliases.path, tmp_path / "damaged.db")
    execute(path, damage)
    watches = [Trigger(StopReason.WRITE, address) for address in (0x40001010, 0x40401010)]
    with api.open(path) as damaged, api.open(aliases.path) as sound:
        assert all_hits(damaged, watches) == all_hits(sound, watches)


def test_verify_names_a_damaged_index_and_index_mends_it(aliases, tmp_path):
    path = shutil.copyfile(aliases.path, tmp_path / "damaged.db")
    execute(path, "UPDATE written_bytes SET data = substr(data, 2) WHERE level = 1")
    with api.open(path) as recording:
        assert "written_bytes" in str(*recording.verify(1))
        recording.build_index(1)
    assert cost_of_the_quiet_byte(path, aliases) == cost_of_the_quiet_byte(aliases.path, aliases)


def test_a_read_only_recording_has_it_in_the_cache(aliases, unindexed, cache):
    unindexed.chmod(0o400)
    with api.open(unindexed) as recording:
        recording.build_index(1)
    assert not execute(unindexed, "SELECT 1 FROM facts WHERE name = 'indexed_until'")
    assert cost_of_the_quiet_byte(unindexed, aliases)[1] <= 2 * INTERVAL_STEPS


@pytest.mark.parametrize(
    "options", [["--encrypt"], pytest.param(["--keep", "60s"], marks=pytest.mark.long)]
)
def test_record_builds_it_on_request(aliases, options, tmp_path, cache, monkeypatch):
    use_key_file(monkeypatch, tmp_path)
    path, steps = tmp_path / "run.db", 10 * INTERVAL_STEPS
    options = [*options, "--index", "--checkpoint-steps", steps, "--timeout", 280]
    done = backwalk("record", "-o", path, *options, "--", *small_machine(aliases.kernel))
    assert done.returncode == 1, done.stderr
    assert cost_of_the_quiet_byte(path, aliases)[1] <= 2 * steps
    assert not list(cache.rglob("*.db"))


@pytest.mark.long
def test_an_index_that_grew_beside_the_recorder_is_the_usual_one(tmp_path, cache):
    path, machine = tmp_path / "run.db", small_machine(compiled("endless", 4, tmp_path))
    options = "--index --checkpoint-steps 99991 --timeout 6".split()
    backwalk("record", "-o", path, *options, "--", *machine)
    query = f"SELECT * FROM written_bytes WHERE first_key < {CODE << 56} ORDER BY 1, 2, 4"
    grown = execute(path, query)
    assert max(level for level, *_ in grown) > 0
    execute(path, "DELETE FROM facts WHERE name = 'indexed_until'")
    with api.open(path) as recording:
        recording.build_index()
    assert execute(path, query) == grown


@pytest.mark.long
def test_linux_on_two_cpus(linux_smp):
    compare_with_trace(linux_smp.path, every=15)
    with api.open(linux_smp.path) as recording:
        end = recording.end
    # The traces are held in memory.
    compare_runs(linux_smp.path, 30, end - 20_000_000)
    compare_breakpoints(linux_smp.path, 20, end - 5_000_000)


@pytest.mark.long
def test_video_memory_that_the_cpu_and_a_blitter_write(tmp_path):
    path, machine = tmp_path / "run.db", small_machine(compiled("blits", 2, tmp_path))
    options = "--index --checkpoint-steps 99991 --timeout 280 --pass drawn".split()
    output_of("record", "-o", path, *options, "--", *machine, "-device", "cirrus-vga")
    dice, found = random.Random(1), {}
    with api.open(path) as recording, recording.replay() as machine:
        video = next(r for r in machine._engine.memory_map(recording.end) if r.size == 4 << 20)
        starts = 0xA0000, 0xB8000, video.address
        places = [
            (dice.randrange(recording.end), dice.choice(starts) + dice.randrange(4000))
            for _ in range(60)
        ]
        machine.seek(recording.end)
        drawn = np.flatnonzero(
            np.frombuffer(machine.read_phys(video.address, video.size), np.uint8)
        )
        places += [(recording.end, video.address + int(dice.choice(drawn))) for _ in range(30)]
        for shortcuts in (True, False):
            machine.take_shortcuts(shortcuts)
            found[shortcuts] = [
                (machine.seek(time), machine.last_write_phys([(paddr, 1)]))[1]
                for time, paddr in places
                if machine._engine.read(time, paddr, 1, True)
            ]
    assert found[True] == found[False]
    assert {write.by.value for write in found[True] if write} == {"cpu", "dma"}

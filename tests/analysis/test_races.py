"""`races`, on labelled scenes of a small kernel, and against an oracle that reads a trace."""

import json
import shutil
from collections import defaultdict

import pytest

import backwalk
from backwalk import Benign
from rig.command import backwalk as command
from rig.debugger import backwalk_gdb
from rig.kernels import NO_PIT, SOURCES, recorded


def line_of(text):
    lines = (SOURCES / "racers.c").read_text().splitlines()
    [number] = (number for number, line in enumerate(lines, 1) if text in line)
    return number


@pytest.fixture(scope="module")
def racers(folder):
    return recorded("racers", 4, folder, "-smp", "2", *NO_PIT, checkpoint_steps=100003)


@pytest.fixture(scope="module")
def rec(racers):
    with backwalk.open(racers.path, racers.kernel) as opened:
        yield opened


@pytest.fixture(scope="module")
def noise_starts(rec):
    with rec.replay() as machine:
        return machine.run_to("make_noise").time


@pytest.fixture(scope="module")
def by_variable(rec, noise_starts):
    found = defaultdict(list)
    for race in rec.races(end=noise_starts, benign=True):
        found[race.variable].append(race)
    return dict(found)


def test_only_the_racing_scenes_are_listed(rec, noise_starts):
    listed = [race.variable for race in rec.races(end=noise_starts)]
    assert set(listed[:3]) == {"stats.slots[2].hits", "half_locked", "pointer"}
    assert set(listed[3:]) == {"aliased[0]", "overtaken"}


def test_what_is_ordered_is_no_race_at_all(by_variable):
    ordered = "atomic_count spin_locked ticket_locked early_message sent_along handed_on"
    names = {name.partition("[")[0] for name in by_variable if name}
    assert not names & {*ordered.split(), "neighbours", "mapped_late", "handover"}
    # The firmware has a lock of its own.
    assert all(race.benign for race in by_variable.get(None, []))


@pytest.mark.parametrize(
    ("variable", "reasons"),
    [
        ("spin_lock", {Benign.ATOMIC, Benign.WAITING}),
        ("serving", {Benign.WAITING}),
        ("early_flag", {Benign.WAITING}),
        ("same_value", {Benign.SAME_VALUE}),
    ],
)
def test_synchronisation_is_called_benign(by_variable, variable, reasons):
    assert {race.benign for race in by_variable[variable]} <= reasons


def test_an_unlocked_increment_can_lose_an_update(by_variable, racers):
    [race] = by_variable["stats.slots[2].hits"]
    assert race.lost_update
    assert {race.first.cpu, race.second.cpu} == {0, 1}
    assert (race.first.value, race.second.value) == (1, 2)
    for access in race.first, race.second:
        assert (access.access, access.size, access.locked) == ("write", 4, False)
        assert access.paddr == racers.symbols["stats"] + 28
        assert access.stack[0].line.line == line_of("unlocked increment")
        assert [place.function for place in access.stack[:2]] == ["count_without_lock", "play"]
    [race] = by_variable["half_locked"]
    assert race.lost_update
    assert race.first.locked != race.second.locked


def test_a_store_between_a_check_and_a_use_has_times_to_seek_to(by_variable, rec):
    [race] = by_variable["pointer"]
    assert race.interleaved
    lines = [access.stack[0].line.line for access in (race.first, race.second)]
    assert lines == [line_of("the store"), line_of("the use")]
    with rec.replay() as machine:
        for access in race.first, race.second:
            machine.seek(access.time)
            assert (machine.cpu, machine.regs.rip) == (access.cpu, access.rip)
        assert machine.last_write(race.vaddr, 8).time == race.first.time


def test_a_stall_puts_its_race_first_through_an_interrupt(racers, by_variable, tmp_path):
    [race] = by_variable["overtaken"]
    with backwalk.open(shutil.copy(racers.path, tmp_path), racers.kernel) as rec:
        between = {"start": race.first.time, "end": race.second.time}
        assert [event.cpu for event in rec.events("interrupt", **between)] == [0]
        *_, stall = rec.events("switch", end=race.first.time)
        rec.bookmarks["stall-1"] = stall.time
        assert not any(one.stall for one in rec.races(start=stall.time + 1))
        first, *_ = rec.races()
    assert (first.variable, first.stall) == ("overtaken", "stall-1")
    assert first.steps_from_stall < 20


def unordered_pairs(rows, is_locked):
    """For two CPUs, byte by byte: each pair of instructions that nothing read has ordered."""
    last_write, last_access, knows, found = {}, {}, [-1, -1], set()
    for row in rows:
        cpu, other = row["cpu"], 1 - row["cpu"]
        for byte in range(row["paddr"], row["paddr"] + row["size"]):
            write, seen = last_write.get(byte), last_access.get((byte, other))
            writes = row["access"] == "w" or is_locked(row["rip"])
            for earlier in filter(None, [write, writes and seen]):
                both_locked = is_locked(earlier["rip"]) and is_locked(row["rip"])
                if earlier["cpu"] == other and earlier["time"] > knows[cpu] and not both_locked:
                    found.add(frozenset((earlier["rip"], row["rip"])))
            if row["access"] == "w":
                last_write[byte] = row
            elif write and write["cpu"] == other:
                knows[cpu] = max(knows[cpu], write["time"])
            last_access[byte, cpu] = row
    return found


def test_noise_has_the_pairs_that_an_oracle_finds(rec, noise_starts):
    rows = rec.trace(start=noise_starts).read_all().to_pylist()
    with rec.replay() as machine:
        machine.seek(rec.end)
        rips = {row["rip"] for row in rows}
        locked = {rip for rip in rips if machine.disassemble(rip)[0].text.startswith("lock")}
    expected = unordered_pairs(rows, locked.__contains__)
    found = rec.races(start=noise_starts, benign=True)
    assert len(expected) > 30
    assert {frozenset((race.first.rip, race.second.rip)) for race in found} == expected


def test_the_command_reports_checks_and_prints_json(racers, noise_starts, by_variable):
    done = command("races", racers.path, racers.kernel, "--check", "--to", noise_starts)
    assert done.returncode == 1
    [race] = by_variable["pointer"]
    for text in (
        "A race need not be a bug",
        "<stats.slots[2].hits>",
        f"time {race.first.time}: CPU 1, write of 8 bytes = 0x0, in take_pointer_away at ",
        f"racers.c:{line_of('the use')}",
        "left out; add --all",
    ):
        assert text in done.stdout

    sound = "--from", by_variable["overtaken"][0].second.time + 1, "--to", noise_starts
    done = command("races", racers.path, "--check", "--json", *sound)
    assert (done.returncode, json.loads(done.stdout)) == (0, [])

    done = command("races", racers.path, racers.kernel, "--json", "--to", race.second.time + 1)
    [listed] = (one for one in json.loads(done.stdout) if one["variable"] == "pointer")
    assert done.returncode == 0
    for name in "time", "cpu", "rip", "paddr", "size", "access":
        assert listed["second"][name] == getattr(race.second, name)
    assert listed["first"]["stack"][0]["lines"][0]["line"] == line_of("the store")


HEADLINE = "races, likeliest first"


def test_gdb_and_the_shell_print_the_report(racers):
    assert HEADLINE in backwalk_gdb(racers, "races")[0]
    assert HEADLINE in command("shell", racers.path, racers.kernel, typed="races\n").stdout


@pytest.mark.long
def test_lldb_prints_the_report(racers, lldb):
    assert HEADLINE in lldb(racers, "races")[0]


def test_one_cpu_is_refused(calls):
    done = command("races", calls.path)
    assert done.returncode == 2
    assert "-smp 2" in done.stderr


@pytest.mark.long
def test_the_benign_pairs_of_a_linux_boot_are_left_out(linux_smp):
    with backwalk.open(linux_smp.path, linux_smp.kernel) as rec:
        every = rec.races(benign=True)
    assert len(every) > 100
    assert sum(not race.benign for race in every) <= len(every) // 20
    names = {race.variable for race in every}
    assert "jiffies_64" in names or "jiffies" in names
    assert names & {f"runqueues.nr_running of CPU {cpu}" for cpu in (0, 1)}

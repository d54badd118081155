"""Small guests, recorded under KVM in both labs, and replayed outside them."""

import json
import re
import shutil
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

import backwalk as api
from rig.command import backwalk, output_of
from rig.debugger import backwalk_gdb, value_in
from rig.faults import check_faults
from rig.kept import check_firmware_run
from rig.kernels import Run, compiled, firmware_machine, small_machine
from rig.kvm import record_command, record_line, small_guests, untimed_copy
from rig.kvm_cpus import check_counting, check_rivals, counting_lines, plugging_lines, rivals_line
from rig.lab import lab_output
from rig.log_format import read_interval, write_interval
from rig.traces import differing_bytes
from rig.waypoints import check_routes, spaced_copy

PAGE = 0x40000000
UNPLACED = [("unplaced", 2), ("unplaced", 4)]
UNFLUSHED = [("unflushed", 1), ("unflushed", 4)]


@pytest.fixture(scope="module")
def amd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("amd")
    sleeper = small_machine(compiled("endings", 2, folder))
    chatter = small_machine(compiled("chatter", 2, folder))
    killed = [
        f"{record_command('killed', sleeper, '--no-follow')} &",
        "until [ -s killed.txt ]; do sleep 0.2; done; sleep 1",
        "kill -9 $(cat /proc/$!/task/$!/children); wait $! || [ $? = 2 ]",
        f"BACKWALK_CHECKPOINT_PAGES={2**40} {record_command('tail', chatter, '--no-follow')} &",
        "until grep -qs 'line=0*20' tail.txt; do kill -0 $!; sleep 0.2; done; sleep 1.5",
        "kill -9 $(cat /proc/$!/task/$!/children); wait $! || [ $? = 2 ]",
    ]
    (folder / "disk").mkdir()
    _, image, *rest = firmware_machine(folder / "disk", "sector.S")
    machine = ["-drive", f"file={image},format=raw,if=virtio", "-no-reboot", *rest]
    disk = record_line(
        "disk", machine, "--no-follow", "--from-console", "go", "--timeout", 30, status=0
    )
    return small_guests(
        folder,
        "amd",
        [*UNPLACED, ("unplaced", 3), ("calls", 4), *UNFLUSHED],
        [*killed, disk, *counting_lines(folder, "two", "three"), rivals_line(folder)],
    )


@pytest.fixture(scope="module")
def intel(tmp_path_factory):
    return small_guests(
        tmp_path_factory.mktemp("intel"), "intel", [*UNPLACED, ("approximate", 4), *UNFLUSHED]
    )


@pytest.fixture(params=["amd", pytest.param("intel", marks=pytest.mark.long)])
def runs(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["unplaced2", "unplaced4"])
def unplaced(runs, request):
    return runs[request.param]


def test_the_timing_pass_times_the_firmware_from_real_mode_on(runs):
    path = runs["firmware"].path
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT count(*) FROM checkpoints WHERE time IS NULL").fetchone() == (0,)
    check_firmware_run(path)
    facts = json.loads(output_of("info", path, "--json"))
    assert (facts["accel"], facts["complete"], facts["diverged_intervals"]) == ("kvm", True, 0)


def test_loops_strings_halts_and_faults_verify(unplaced):
    assert output_of("verify", unplaced.path).startswith("ok")
    assert "QEMU" * 3 in unplaced.console
    assert unplaced.reports["faults"] == 3
    with api.open(unplaced.path) as recording, recording.replay() as machine:
        assert b"QEMU" * 3 in recording.console()
        loops = range(unplaced.symbols["spin_and_count"], unplaced.symbols["read_signature"])
        interrupts = [event for event in recording.events("interrupt") if event.value == 32]
        assert len(interrupts) == unplaced.reports["ticks"]
        assert sum(event.rip in loops for event in interrupts) >= 3 * 7
        assert [event.address for event in recording.events("fault")] == [PAGE + 0x1000] * 3
        assert [event.cr2 for event in recording.events(vector="PF")] == [PAGE + 0x1000] * 3
        machine.seek(recording.end - 1)
        spins = machine.read(unplaced.symbols["spins"], 4)
        assert int.from_bytes(spins, "little") == unplaced.reports["spins"] > 1000


def test_when_set_names_the_store(unplaced):
    with api.open(unplaced.path) as recording, recording.replay() as machine:
        change = recording.when_set(PAGE, "D")
        assert change.by == "mmu"
        assert 0 < change.rip - unplaced.symbols["dirty_the_page"] < 20
        machine.seek(change.time)
        assert machine.read(PAGE, 1) == b"\0"
        machine.step()
        assert machine.read(PAGE, 1) == b"\1"


@pytest.mark.parametrize("name", ["unflushed1", "unflushed4"])
def test_a_missing_flush_replays_as_it_happened_and_stale_finds_it(runs, name):
    run = runs[name]
    counts = [run.reports[kind] for kind in ("reads", "neighbours", "globals")]
    assert min(counts) > 0 == run.reports["flushed"]
    with api.open(run.path) as recording, recording.replay() as machine:
        assert recording.verify() == []
        uses = recording.stale_uses()
        assert Counter((use.vaddr - PAGE) // 4096 for use in uses) == dict(enumerate(counts))
        for use in uses:
            assert 0 < use.rip - run.symbols["read_page"] < 60
            assert 0 < use.change.rip - run.symbols["move_to_other_frame"] < 90
        machine.seek(uses[-1].time)
        assert [entry.lost for entry in machine.tlb(uses[-1].vaddr)] == ["frame"]


@pytest.mark.parametrize("name", ["unflushed1", "unflushed4"])
def test_dirty_bits_are_logged_while_write_protection_is_off(runs, name):
    run = runs[name]
    assert (run.reports["protected"], run.reports["dirtied"]) == (0, 0x40)
    with api.open(run.path) as recording:
        for page in (3, 4):
            change = recording.when_set(PAGE + 4096 * page, "D")
            assert change.by == "mmu"
            assert 0 < change.rip - run.symbols["write_without_protection"] < 60


def test_gdb_goes_backwards(unplaced):
    answers = backwalk_gdb(
        unplaced,
        *("watch faults", "reverse-continue", "print faults", "delete"),
        *("break spin", "reverse-continue", "reverse-finish"),
        at="end",
    )
    assert "on_page_fault" in answers[1]
    assert value_in(answers[2]) == 2
    assert "spin ()" in answers[5]
    assert "guest_main" in answers[6]


def test_vector_state_dma_and_pae_verify_with_no_patch(amd):
    for name in ("calls4", "unplaced3", "unplaced4"):
        assert re.match(r"ok: .*\n0 bytes .* patched", output_of("verify", amd[name].path))


def test_the_first_open_times_what_a_killed_recorder_left(amd):
    path = amd["firmware"].path.with_name("killed.db")
    assert output_of("verify", path).startswith("ok")
    with api.open(path) as recording:
        assert not recording.info()["complete"]
        assert recording.console()


def test_the_first_open_replays_a_log_that_no_checkpoint_follows(amd):
    path = amd["firmware"].path.with_name("tail.db")
    with api.open(path) as recording:
        assert len(recording.checkpoints) == 2
        assert recording.verify() == []
        kept, printed = recording.console(), path.with_suffix(".txt").read_bytes()
    assert kept.count(b"line") >= 0x20
    assert kept[: len(printed)] == printed[: len(kept)]


def test_a_late_start_a_disk_and_a_triple_fault(amd):
    folder = amd["firmware"].path.parent
    shutil.rmtree(folder / "disk")
    with api.open(folder / "disk.db") as recording:
        assert recording.verify() == []
        assert recording.console() == b"the second sector"
        assert (0x8000, 512) in [(event.address, event.size) for event in recording.events("dma")]
        assert [event.value % 256 for event in recording.events("exception")] == [6, 13, 13, 8, 13]
        assert recording.info()["ended_by"] == "triple-fault"


@pytest.mark.long
def test_every_exception_is_listed_and_a_text_passes(tmp_path):
    (tmp_path / "passed.db").write_text("old")
    machine = [*small_machine(tmp_path / "faults4.elf"), "-nodefaults"]
    passed = record_line("passed", machine, "--force", "--pass", "finished", status=0)
    check_faults(small_guests(tmp_path, "amd", [("faults", 4)], [passed])["faults4"])
    for name, ended_by in (("passed.db", "pass"), ("faults4.db", "debug-exit")):
        with api.open(tmp_path / name) as recording:
            assert recording.info()["ended_by"] == ended_by
            assert recording.console().endswith(b"finished\n")


@pytest.mark.long
def test_a_guest_that_uses_the_modules_addresses_is_told_so(tmp_path):
    done = backwalk("verify", small_guests(tmp_path, "amd", [("trespass", 2)])["trespass2"].path)
    assert done.returncode == 1
    assert "from 0xff000000, which belong to the module" in done.stdout
    assert "differs between CPUs" not in done.stdout


def test_scrambled_flags_are_patched_and_move_no_event(amd, tmp_path, monkeypatch):
    with api.open(amd["unplaced4"].path) as recording:
        expected = [(event.time, event.kind) for event in recording.events()]
    monkeypatch.setenv("BACKWALK_SCRAMBLE_FLAGS", "1")
    with api.open(untimed_copy(amd["unplaced4"], tmp_path)) as recording:
        assert recording.verify() == []
        assert recording.info()["patched_bytes"] > 0
        assert [(e.time, e.kind) for e in recording.events() if e.kind != "patch"] == expected


def test_traced_writes_give_the_ram_at_the_end_with_the_patches(amd, tmp_path, monkeypatch):
    run = amd["unplaced4"]
    monkeypatch.setenv("BACKWALK_SCRAMBLE_FLAGS", "1")
    with api.open(untimed_copy(run, tmp_path)) as recording, recording.replay() as machine:
        span = run.run_to(recording, machine, "guest_main"), recording.end
        assert not differing_bytes(
            recording, recording.trace(*span, "w", by="all"), *span, 32 << 20
        )
        assert recording.trace(*span, "w", by="patch").count() > 0


def test_a_replay_gives_the_guest_the_hosts_mxcsr_mask(amd, tmp_path):
    path = untimed_copy(amd["unplaced4"], tmp_path)
    with closing(sqlite3.connect(path)) as db, db:
        [(mask,)] = db.execute("SELECT value FROM facts WHERE name = 'mxcsr_mask'")
        db.execute("UPDATE facts SET value = value + 0x100000 WHERE name = 'mxcsr_mask'")
    assert mask == amd["unplaced4"].reports["mxcsr_mask"]
    assert backwalk("verify", path).returncode == 1


def test_a_missing_mmu_write_is_a_divergence_and_no_patch(amd, tmp_path):
    path = untimed_copy(amd["calls4"], tmp_path)
    with closing(sqlite3.connect(path)) as db:
        intervals = range(db.execute("SELECT max(id) FROM checkpoints").fetchone()[0])
    logs = {interval: read_interval(path, interval, "untimed_chunks") for interval in intervals}
    interval, lost = [(i, e) for i, log in logs.items() for e in log if e.kind == "mmu"][-1]
    logs[interval].remove(lost)
    write_interval(path, interval, logs[interval], "untimed_chunks")
    done = backwalk("verify", path)
    assert done.returncode == 1
    assert f"{lost.address & ~0xFFF:#x} + " in done.stdout


@pytest.mark.long
def test_an_approximate_result_costs_only_its_own_interval(intel):
    run = intel["approximate4"]
    with api.open(run.path) as recording, recording.replay() as machine:
        [failure] = recording.verify()
        assert f"instruction at RIP {run.symbols['estimating']:#x}" in str(failure)
        assert recording.info()["diverged_intervals"] == 1
        assert b"reciprocal=" in recording.console()
        machine.seek(recording.end)
        breakpoint = api.Trigger(api.StopReason.BREAKPOINT, run.symbols["dirty_the_page"])
        assert machine.run(0, breakpoint).time > failure.time
        machine.seek(failure.time)
        machine.take_shortcuts(False)
        with pytest.raises(api.DivergenceError):
            machine.run(recording.end)
        assert 0 < recording.when_set(PAGE, "D").rip - run.symbols["dirty_the_page"] < 20
        with pytest.raises(api.DivergenceError, match="the index lacks times"):
            recording.when_set(PAGE, "P")


@pytest.mark.parametrize("name", ["two", "three"])
def test_cpus_take_turns_and_share_two_locks(amd, name):
    check_counting(amd["firmware"].path.parent, name)


def test_spinning_cpus_are_forced_out_and_keep_their_own_state(amd):
    check_rivals(amd["firmware"].path.parent)


def test_waypoints_hold_every_cpu(amd, tmp_path):
    run = Run(amd["firmware"].path.with_name("rivals.db"), None, "")
    check_routes(spaced_copy(run, tmp_path, 300_000))


def test_waypoints_follow_a_search_for_a_mark_that_goes_back(amd, tmp_path, monkeypatch):
    monkeypatch.setenv("BACKWALK_SCRAMBLE_FLAGS", "1")
    check_routes(spaced_copy(amd["unplaced4"], tmp_path, 30_000))


@pytest.mark.long
def test_cpus_take_turns_on_intel(tmp_path):
    lab_output(
        "\n".join([*counting_lines(tmp_path, "two", "three"), rivals_line(tmp_path)]),
        tmp_path,
        cpu="intel",
    )
    check_rivals(tmp_path)
    for name in ("two", "three"):
        check_counting(tmp_path, name)


@pytest.mark.long
def test_eight_cpus_and_cpus_that_come_and_go(tmp_path):
    lab_output("\n".join([*counting_lines(tmp_path, "eight"), *plugging_lines(tmp_path)]), tmp_path)
    check_counting(tmp_path, "eight")
    with api.open(tmp_path / "plugs.db") as recording:
        assert (recording.cpus, recording.verify()) == (4, [])
        assert b"visits=0000000000000003" in recording.console()
        assert [event.cpu for event in recording.events("reset") if not event.size] == [3, 3]
        assert [event.cpu for event in recording.events("triple-fault")] == [1]
        assert recording.end - list(recording.events("console"))[-1].time < 1000

"""The flight recorder, and a recording that ends at a text."""

import os
import random
import signal

import pytest

import backwalk
from rig.command import PATIENCE, output_of, wait_until
from rig.command import backwalk as run_backwalk
from rig.debugger import backwalk_gdb, time_in
from rig.flight import UNTOUCHED, WINDOW, flying, misplaced_rows, rows
from rig.kernels import small_machine

pytestmark = pytest.mark.filterwarnings("ignore::backwalk.CutOffWarning")


def first_checkpoint(path):
    return rows(path, "SELECT min(id) FROM checkpoints")[0][0]


def await_turnover(path):
    """Until nothing is left of what the file has now."""
    [(latest,)] = rows(path, "SELECT max(id) FROM checkpoints")
    wait_until(lambda: first_checkpoint(path) > latest)


def kept_ns(path):
    """How long the file is, and how long it would be without its first interval."""
    elapsed = [ns for (ns,) in rows(path, "SELECT elapsed_ns FROM checkpoints ORDER BY id")]
    return elapsed[-1] - elapsed[0], elapsed[-1] - elapsed[1]


def test_a_duration_is_kept_and_a_reader_of_the_past_is_told(endless, tmp_path):
    path = tmp_path / "flight.db"
    with flying(endless, path, "--keep", "1s") as flight, backwalk.open(path) as recording:
        machine = recording.replay()
        machine.seek(then := recording.end - 5000)
        await_turnover(path)
        for attempt in (machine.digest, lambda: machine.read(WINDOW, 1), machine.stride):
            with pytest.raises(backwalk.DroppedError, match=f"time {then} has been dropped"):
                attempt()
        with pytest.raises(backwalk.TimeError, match="before the start"):
            machine.seek(then)
        assert recording.start > then
        with pytest.warns(backwalk.CutOffWarning, match="PTE history is cut off"):
            assert recording.pte_history(WINDOW)[0].time > then
        with pytest.raises(backwalk.ArgumentError, match="no index while its flight recorder"):
            recording.build_index()
        output_of("trim", path, "-o", tmp_path / "cut.db")
        turnover = (
            f'shell ask() {{ sqlite3 -readonly {path} "SELECT $1 FROM checkpoints"; }}; '
            'n=$(ask "max(id)"); until [ "$(ask "min(id) > $n")" = 1 ]; do sleep 0.1; done'
        )
        _, code, moved = backwalk_gdb(flight, turnover, "x/i $pc + 512", "seek end", at="end")
        assert "has been dropped" in code
        assert "Cannot access memory" in code
        assert time_in(moved) > then
        flight.land()
        machine.seek(recording.end)
        assert recording.verify() == []
        assert recording.pte_history(UNTOUCHED) == []
        [root] = {root for mapping in recording.mappings(0x210000) for root in mapping.roots}
        assert UNTOUCHED in [r.vaddr for r in recording.address_space(recording.start, root)]
        assert recording.console_times()[0] >= recording.start
    whole, less = kept_ns(path)
    assert less < 10**9 <= whole
    assert misplaced_rows(path) == (0, 0, 0)
    assert output_of("verify", tmp_path / "cut.db").startswith("ok")


def test_a_size_is_kept_and_readers_at_the_edge_are_right_or_told(endless, tmp_path):
    path, chance, answers, refusals = tmp_path / "flight.db", random.Random(0), [], 0
    with flying(endless, path, "--keep", "1M") as flight, backwalk.open(path) as recording:
        await_turnover(path)
        machine = recording.replay()
        while refusals < 5 or len(answers) < 50:
            try:
                # Each run crosses checkpoints, and compares the replay with them.
                machine.seek(recording.start + chance.randrange(20_000))
                machine.take_shortcuts(False)
                machine.run(min(machine.time + 400_000, recording.end))
                answers.append(machine.digest())
                if len(answers) % 10 == 0:
                    flight.await_rounds(10)
                    machine.seek(machine.time - 400_000)
            except backwalk.TimeError:
                refusals += 1
        for _ in range(2):
            await_turnover(path)
        flight.land()
    # Beside the limit, the file has room for the checkpoint that comes before a drop.
    assert 2**20 <= path.stat().st_size < 1.5 * 2**20
    assert misplaced_rows(path) == (0, 0, 0)
    assert output_of("verify", path).startswith("ok")


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, 20))]
)
def test_a_kill_loses_nothing_that_was_to_be_kept(endless, tmp_path, seed):
    """With a checkpoint every few steps, the writer is hardly ever outside a clean-up."""
    path = tmp_path / "flight.db"
    with flying(endless, path, "--keep", "300ms", "--checkpoint-steps", 20_000) as flight:
        await_turnover(path)
        flight.await_rounds(1 + seed)
        os.killpg(flight.recorder.pid, signal.SIGKILL)
    assert output_of("verify", path).startswith("ok")
    assert kept_ns(path)[0] >= 300 * 10**6
    assert misplaced_rows(path) == (0, 0, 0)


def test_one_command_waits_for_a_panic_and_leaves_what_led_to_it(endless, tmp_path):
    path = tmp_path / "flight.db"
    with flying(endless, path, "--keep", "300ms", "--until-console", "panic: on") as flight:
        await_turnover(path)
        flight.type("p")
        assert flight.recorder.wait(PATIENCE) == 0
    with backwalk.open(path) as recording:
        assert recording.info()["complete"]
        assert recording.start > 0
        before, found, _ = recording.console().partition(b"panic: on purpose\nand its last words")
        assert found
        assert b"round=" in before
        assert recording.verify() == []


def test_a_text_that_never_comes_is_mentioned(calls, tmp_path):
    options = ["-o", tmp_path / "run.db", "--until-console", "BUG:", "--timeout", 60]
    done = run_backwalk("record", *options, "--", *small_machine(calls.kernel))
    assert done.returncode == 1
    assert "ended before the guest printed 'BUG:'" in done.stderr


@pytest.mark.parametrize(
    ("option", "value", "words"),
    [
        ("--keep", "60", "a duration such as 60s"),
        ("--keep", "-1s", "a duration such as 60s"),
        ("--keep", "5m", "ambiguous"),
        ("--keep", "0G", "would keep nothing"),
        ("--until-console", " ", "needs a text"),
    ],
)
def test_what_is_refused(endless, tmp_path, option, value, words):
    machine = small_machine(endless)
    done = run_backwalk(
        "record", "-o", tmp_path / "run.db", option, value, "--timeout", 5, "--", *machine
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert words in done.stderr
    assert not list(tmp_path.iterdir())

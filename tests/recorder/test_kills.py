"""What is left when a process is killed, or the disk is full."""

import json
import os
import random
import resource
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

import backwalk as api
from rig.command import (
    BACKWALK,
    PATIENCE,
    backwalk,
    children_of,
    is_alive,
    read_until,
    running,
    wait_until,
)
from rig.debugger import backwalk_gdb, time_in
from rig.kernels import compiled, linux_machine, small_machine

pytestmark = pytest.mark.usefixtures("cache")
VICTIMS = ("command", "engine", "both")


@pytest.fixture(scope="module")
def chatter(folder):
    return small_machine(compiled("chatter", 2, folder))


def recorder(path, machine, **options):
    return running(BACKWALK, "record", "-o", path, "--timeout", 200, "--", *machine, **options)


def engine_of(process):
    wait_until(lambda: children_of(process.pid, "backwalk-engine"))
    return children_of(process.pid, "backwalk-engine")[0]


def kill_after(seconds, victim, path, machine):
    """Counts from when the file appears. Returns each piece of output, with its age at the kill."""
    with recorder(path, machine) as process:
        engine, heard = engine_of(process), []
        while not path.exists():
            assert process.poll() is None
            time.sleep(0.001)
        moment = time.monotonic() + seconds
        while (left := moment - time.monotonic()) > 0:
            if select.select([process.stdout], [], [], left)[0]:
                heard.append((moment - time.monotonic(), process.stdout.read(1 << 16)))
        for pid in [engine] * (victim != "command") + [process.pid] * (victim != "engine"):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        assert process.wait() == (2 if victim == "engine" else -signal.SIGKILL)
        wait_until(lambda: not is_alive(engine))
    return heard


def check_survivor(path, heard):
    """Returns the age of the oldest output that it lacks."""
    with api.open(path) as recording:
        assert recording.info()["complete"] is False
        assert recording.verify() == []
        kept = recording.console()
    said = b"".join(piece for _age, piece in heard)
    assert said[: len(kept)] == kept[: len(said)]
    assert path.stat().st_mode & 0o777 == 0o600
    count = 0
    return next((age for age, piece in heard if (count := count + len(piece)) > len(kept)), 0)


@pytest.mark.parametrize(("victim", "seconds"), [("engine", 0), ("command", 0.3), ("both", 1.1)])
def test_a_killed_recording_verifies(chatter, tmp_path, victim, seconds):
    path = tmp_path / "run.db"
    check_survivor(path, kill_after(seconds, victim, path, chatter))


@pytest.mark.long
def test_100_kills_each_lose_at_most_a_second(chatter, debian, tmp_path):
    rng, losses = random.Random(9), []
    # It waits for a disk, so that it cannot end before the kill.
    linux = linux_machine(debian, "rdinit=/none root=/dev/vda rootwait")
    for number in range(100):
        path, victim = tmp_path / f"{number}.db", VICTIMS[number % 3]
        machine, longest = (chatter, 2.5) if number % 10 else (linux, 4)
        heard = kill_after(
            rng.uniform(0, rng.choice([0.05, longest, longest])), victim, path, machine
        )
        losses.append(check_survivor(path, heard))
        path.unlink()
    print(f"the most that a kill lost: {max(losses):.2f} s")
    assert 0 < max(losses) <= 1


def test_a_recorder_that_waits_for_a_client_ends_with_its_parent(chatter, tmp_path):
    port = tmp_path / "port"
    machine = [*chatter, "-serial", f"unix:{port},server=on,wait=on"]
    with recorder(tmp_path / "run.db", machine) as process:
        engine = engine_of(process)
        wait_until(port.exists)
    wait_until(lambda: not is_alive(engine))


def test_a_replay_ends_with_its_parent_though_a_fork_has_its_socket(calls):
    script = (
        "import backwalk, os, sys\n"
        "machine = backwalk.open(sys.argv[1]).replay()\n"
        "print('open' if os.fork() else '', flush=True)\n"
        "sys.stdin.read()"
    )
    with running(sys.executable, "-c", script, calls.path) as process:
        read_until(process.stdout, "open")
        engine = engine_of(process)
        process.kill()
        wait_until(lambda: not is_alive(engine))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV], ids=["killed", "crashed"])
def test_an_engine_that_dies_in_a_request_is_an_exception(recording, number):
    others = set(children_of(os.getpid()))
    with recording.replay() as machine:
        [engine] = set(children_of(os.getpid())) - others
        resource.prlimit(engine, resource.RLIMIT_CORE, (0, 0))
        os.kill(engine, signal.SIGSTOP)
        ending = f"sleep 0.2; kill -{number} {engine}; kill -CONT {engine}"
        with running("sh", "-c", ending), pytest.raises(api.EngineError, match=f"signal {number}"):
            machine.run(recording.end)
    with recording.replay() as machine:
        machine.seek(recording.end)


def test_gdb_says_that_the_engine_died_and_goes_on(calls):
    with api.open(calls.path) as recording:
        recording.build_index()
    # gdb's parent is the stub, whose other child is the engine.
    stub = "$(cut -d' ' -f4 /proc/$PPID/stat)"
    kill = (
        f"shell for p in $(cat /proc/{stub}/task/*/children); do [ $p = $PPID ] || kill -9 $p; done"
    )
    commands = ["continue", "x/x 0x9000", "monitor seek 5"]
    answers = backwalk_gdb(calls, *(line for each in commands for line in (kill, each, "seek 9")))
    for at in range(0, len(answers), 3):
        assert "the replay engine was killed by signal 9" in answers[at] + answers[at + 1]
    assert [time_in(answer) for answer in answers[2::3]] == [9] * 3


def limit_files_to(size):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


def test_a_file_that_cannot_grow_ends_the_recording(chatter, tmp_path):
    path = tmp_path / "run.db"
    done = backwalk(
        "record", "-o", path, "--timeout", 200, "--", *chatter, **limit_files_to(4 << 20)
    )
    assert done.returncode == 2
    assert f"cannot write: File too large; {path} is valid up to its last" in done.stderr
    check_survivor(path, [(0, done.stdout.encode())])


def test_no_room_for_the_first_checkpoint_leaves_no_file(tmp_path):
    (firmware := tmp_path / "noise").write_bytes(random.Random(0).randbytes(4 << 20))
    machine = ["-bios", firmware, "-display", "none"]
    done = backwalk(
        "record",
        "-o",
        tmp_path / "run.db",
        "--timeout",
        9,
        "--",
        *machine,
        **limit_files_to(2 << 20),
    )
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [firmware])
    assert "File too large; nothing was recorded" in done.stderr


@pytest.mark.long
def test_a_disk_that_is_full_and_then_read_only(chatter, tmp_path):
    """It mounts a small disk in a namespace of its own."""
    script = """
        mount -t tmpfs -o size=8m none disk
        ! "$0" record -o disk/run.db --timeout 200 -- "$@" >/dev/null
        "$0" verify disk/run.db
        cat /dev/zero >disk/rest || true
        "$0" verify disk/run.db
        "$0" index disk/run.db || true
        mount -o remount,ro disk
        "$0" index disk/run.db
        "$0" verify disk/run.db
        "$0" info disk/run.db --json >info
    """
    (tmp_path / "disk").mkdir()
    command = ["unshare", "-rm", "sh", "-ec", script, BACKWALK, *chatter]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
    print(done.stderr)
    assert done.returncode == 0, done.stderr
    assert "the disk is full; disk/run.db is valid up to its last commit" in done.stderr
    [verdict] = set(done.stdout.splitlines())
    assert verdict.startswith("ok")
    info = json.loads((tmp_path / "info").read_text())
    assert (info["complete"], info["indexed"], info["end"] > 0) == (False, True, True)

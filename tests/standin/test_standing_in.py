"""`backwalk-qemu` as a process: what it answers, where it records, and how it starts and ends."""

import json
import os
import signal
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

import backwalk
from backwalk.recorder.options import Option, options_of
from backwalk.standin import outputs, probes
from rig.command import PATIENCE, is_alive, output_of, read_until, wait_until
from rig.kernels import firmware_machine, small_machine
from rig.standin import BACKWALK_QEMU

long = pytest.mark.long
QEMU = "qemu-system-x86_64"
IDLE = "-S -nodefaults -display none".split()


@pytest.fixture
def brief(tmp_path):
    """A machine that prints "tp" and exits with 1."""
    return firmware_machine(tmp_path)


def ask(process, *commands):
    """What QMP on standard input and output returns for each command."""
    lines = [json.dumps(one) + "\n" for one in ({"execute": "qmp_capabilities"}, *commands)]
    process.stdin.write("".join(lines).encode())
    replies = (one for one in map(json.loads, process.stdout) if one.keys() & {"return", "error"})
    return [next(replies)["return"] for _ in lines][1:]


@pytest.mark.parametrize(
    ("probe", "expected"),
    [
        ("--version", "QEMU emulator version 10.0"),
        ("-machine help", "\nq35 "),
        pytest.param("-help", "\n-gdb dev", marks=long),
        pytest.param("-M ?", "\nmicrovm ", marks=long),
        pytest.param("-device help", 'name "virtio-blk-pci"', marks=long),
        pytest.param("-device e1000,help", "mac=", marks=long),
        pytest.param("-cpu help", " Haswell ", marks=long),
        pytest.param("-enable-kvm -cpu help", " max ", marks=long),
        pytest.param("-accel help", "\ntcg\nkvm\n", marks=long),
        pytest.param("-netdev help", "\nuser\n", marks=long),
        pytest.param("-display none -nic model=help", "\ne1000", marks=long),
    ],
)
def test_a_probe_is_answered_and_records_nothing(stand_in, probe, expected):
    done = stand_in.run(QEMU, *probe.split())
    assert (done.returncode, done.stderr) == (0, "")
    assert expected in done.stdout
    assert not stand_in.output.exists()


def test_a_guest_that_only_mentions_help_is_no_probe():
    line = "-kernel help -append help -drive file=help -name guest=help"
    assert not probes.is_probe(list(options_of(line.split())))


def test_a_probe_over_qmp_is_told_of_kvm(stand_in):
    host = {"type": "full", "model": {"name": "host"}}
    with stand_in.running(QEMU, *IDLE, "-machine", "none,accel=kvm:tcg", "-qmp", "stdio") as qemu:
        kvm, model = ask(
            qemu,
            {"execute": "query-kvm"},
            {"execute": "query-cpu-model-expansion", "arguments": host},
        )
    assert kvm["enabled"]
    assert model["model"]["props"]["sse4.2"]
    assert not stand_in.output.exists()


@long
def test_a_machine_that_never_runs_leaves_no_file(stand_in):
    with stand_in.running(QEMU, *IDLE, "-machine", "q35", "-qmp", "stdio") as qemu:
        status, _ = ask(qemu, {"execute": "query-status"}, {"execute": "quit"})
        assert (status["status"], qemu.wait(PATIENCE)) == ("prelaunch", 0)
    assert stand_in.files == []


def test_a_line_for_kvm_runs_with_qemus_descriptors_streams_and_status(stand_in, brief, tmp_path):
    ours, theirs = socket.socketpair()
    with ours, theirs, brief[1].open("rb") as firmware:
        machine = [
            *("-bios", f"/proc/self/fd/{firmware.fileno()}", "-nodefaults", "-display", "none"),
            *("-chardev", f"socket,id=out,fd={theirs.fileno()},logfile=/dev/stderr"),
            *("-serial", "chardev:out", "-device", "isa-debug-exit,iobase=0xf4"),
            *("-enable-kvm", "-cpu", "host"),
        ]
        done = stand_in.run(
            QEMU,
            *machine,
            pass_fds=[firmware.fileno(), theirs.fileno()],
            settings={"BACKWALK_OPTIONS": "--accel tcg"}
            if os.access("/dev/backwalk", os.W_OK)
            else {},
        )
        assert (done.returncode, done.stdout, ours.recv(9)) == (1, "", b"tp")
    where, why, from_guest = done.stderr.split("\n")
    assert where == f"backwalk: warning: this run is recorded to {stand_in.verified()}"
    assert why.startswith("backwalk: warning: recording in software and not under KVM, since ")
    assert from_guest == "tp"
    with backwalk.open(stand_in.files[0]) as recording:
        assert recording.info()["arguments"] == [QEMU, *machine]


@long
def test_a_kvm_that_fails_gives_way_to_software(stand_in, brief):
    fake = 'mount -t tmpfs none /dev && touch /dev/kvm /dev/backwalk && exec "$@"'
    done = stand_in.run("unshare", "-rm", "sh", "-c", fake, "sh", QEMU, "-accel", "kvm", *brief)
    assert (done.returncode, done.stdout) == (1, "tp")
    assert "not under KVM, since KVM has failed" in done.stderr
    stand_in.verified()


@pytest.mark.parametrize(
    ("setting", "names"),
    [
        ("run.db", ["run.db", "run-2.db", "run-3.db"]),
        ("new/deep/a.rec", ["new/deep/a.rec", "new/deep/a-2.rec", "new/deep/a-3.rec"]),
        ("runs", ["runs/2*.db"] * 3),
        ("runs.d/", ["runs.d/2*.db"] * 3),
        ("", ["data/backwalk/recordings/2*.db"] * 3),
    ],
)
def test_each_run_claims_a_name_of_its_own(tmp_path, monkeypatch, setting, names):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BACKWALK_OUTPUT", setting)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    finished = outputs.Claim([])
    finished.path.touch()
    finished.release()
    paths = [finished.path, outputs.Claim([]).path, outputs.Claim([]).path]
    assert len(set(paths)) == 3
    assert all(path.match(f"{tmp_path}/{name}") for path, name in zip(paths, names, strict=True))


def test_the_default_is_not_a_folder_that_libvirt_deletes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "domain-1" / ".local" / "share"))
    key = {"qom-type": "secret", "id": "masterKey0", "file": f"{tmp_path}/domain-1/master-key.aes"}
    assert outputs.default_folder([]).is_relative_to(tmp_path)
    assert not outputs.default_folder([Option("object", json.dumps(key))]).is_relative_to(tmp_path)


@long
def test_runs_at_the_same_time_share_no_file(stand_in, brief):
    stand_in.environment["BACKWALK_OUTPUT"] = str(stand_in.output / "run.db")
    with ExitStack() as stack:
        runs = [stack.enter_context(stand_in.running(QEMU, *brief)) for _ in range(4)]
        assert [run.wait(PATIENCE) for run in runs] == [1] * 4
    assert [path.name for path in stand_in.files] == ["run-2.db", "run-3.db", "run-4.db", "run.db"]
    assert all(output_of("verify", path).startswith("ok") for path in stand_in.files)


@pytest.mark.parametrize(
    "number",
    [signal.SIGTERM, *(pytest.param(one, marks=long) for one in (signal.SIGINT, signal.SIGHUP))],
)
def test_a_signal_to_the_pid_in_the_file_ends_the_run(stand_in, endings, tmp_path, number):
    pid_file = tmp_path / "pid"
    with stand_in.running(QEMU, *small_machine(endings), "-pidfile", pid_file) as qemu:
        read_until(qemu.stdout, "ready\n")
        assert int(pid_file.read_text()) == qemu.pid
        # A tool repeats it until the process is gone.
        wait_until(lambda: qemu.send_signal(number) or qemu.poll() is not None)
    assert (qemu.returncode, pid_file.exists()) == (0, False)
    with backwalk.open(*stand_in.files) as recording:
        assert recording.info()["ended_by"] == "signal"


@long
def test_a_daemon_holds_its_pid_file_and_none_of_the_tools_pipes(stand_in, brief, tmp_path):
    line = [QEMU, *IDLE, *brief[:2], "-daemonize", "-pidfile", tmp_path / "pid"]
    line += ["-gdb", f"unix:{tmp_path}/gdb,server=on,wait=off"]
    assert stand_in.run(*line).returncode == 0
    pid = int((tmp_path / "pid").read_text())
    try:
        assert (tmp_path / "gdb").is_socket()
        second = stand_in.run(*line)
        assert (second.returncode, "another machine has it" in second.stderr) == (2, True)
        script = ["-ex", f"target remote {tmp_path}/gdb", "-ex", "stepi 3", "-ex", "kill"]
        subprocess.run(["gdb", "-nx", "-batch", *script], timeout=PATIENCE, check=True)
        wait_until(lambda: not is_alive(pid))
    finally:
        if is_alive(pid):
            os.kill(pid, signal.SIGKILL)
    assert not {"pid", "gdb"} & {path.name for path in tmp_path.iterdir()}
    stand_in.verified()


@long
def test_the_options_of_record_come_from_the_environment(stand_in, endings):
    settings = {"BACKWALK_OPTIONS": "--fail ready --timeout 200"}
    assert stand_in.run(QEMU, *small_machine(endings), settings=settings).returncode == 1
    with backwalk.open(*stand_in.files) as recording:
        assert recording.info()["ended_by"] == "fail"


@pytest.mark.parametrize(
    ("words", "settings", "status", "message"),
    [
        ("-kernel missing", {}, 1, "could not open kernel file 'missing'"),
        pytest.param("-device vfio-pci", {}, 2, "cannot record with -device vfio-pci", marks=long),
        pytest.param("-gdb stdio", {}, 2, "write -gdb tcp::PORT", marks=long),
        pytest.param("-gdb tcp::99999", {}, 2, "write -gdb tcp::PORT", marks=long),
        pytest.param("", {"BACKWALK_OUTPUT": "/dev/null/x"}, 2, "cannot record into", marks=long),
        pytest.param("", {"BACKWALK_OPTIONS": "--kep 1"}, 2, "in BACKWALK_OPTIONS", marks=long),
        pytest.param("", {"BACKWALK_OPTIONS": "-o x.db"}, 2, "no -o or --force", marks=long),
        pytest.param("", {"BACKWALK_OPTIONS": "'"}, 2, "No closing quotation", marks=long),
        pytest.param("-s", {"BACKWALK_OPTIONS": "--keep 1s"}, 2, "from time 0", marks=long),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_nothing(stand_in, words, settings, status, message):
    done = stand_in.run(BACKWALK_QEMU, "-display", "none", *words.split(), settings=settings)
    assert (done.returncode, stand_in.files) == (status, [])
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@long
def test_a_link_for_another_architecture_is_refused(stand_in):
    Path(stand_in.links / "qemu-system-arm").symlink_to(BACKWALK_QEMU)
    done = stand_in.run("qemu-system-arm", "--version")
    assert (done.returncode, done.stdout, "x86 machines only" in done.stderr) == (2, "", True)

"""What tools that manage QEMU rely on: QMP, a paused start, a daemon and a sandbox."""

import os
import signal
from pathlib import Path

import pytest

import backwalk as api
from rig.command import (
    BACKWALK,
    PATIENCE,
    backwalk,
    is_alive,
    output_of,
    read_until,
    running,
    wait_until,
)
from rig.kernels import compiled, small_machine
from rig.qmp import Qmp, served_at

SANDBOX = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"


@pytest.fixture(scope="module")
def dozer(tmp_path_factory):
    return compiled("dozer", 4, tmp_path_factory.mktemp("dozer"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.db"


def recorder(path, *machine):
    return running(BACKWALK, "record", "-o", path, "--timeout", PATIENCE, "--", *machine)


def test_a_paused_guest_starts_at_cont_and_pauses_again(dozer, path, tmp_path):
    machine = [*small_machine(dozer), "-S", *served_at(tmp_path / "qmp")]
    with recorder(path, *machine) as process, Qmp(tmp_path / "qmp", process) as qmp:
        assert qmp("query-status")["status"] == "prelaunch"
        assert "EIP=0000fff0" in qmp.human("info registers")
        qmp("cont")
        read_until(process.stdout, "go")
        qmp("stop")
        paused = qmp.human("info registers")
        qmp("quit")
        assert process.wait(PATIENCE) == 0
    assert output_of("verify", path).startswith("ok")
    with api.open(path) as recording, recording.replay() as replay:
        assert replay.regs.rip == 0xFFF0
        replay.seek(recording.end)
        assert f"RIP={replay.regs.rip:016x}" in paused


def test_a_daemon_records_in_its_sandbox_until_it_is_killed(dozer, path, tmp_path):
    machine = ["-kernel", dozer, "-cpu", "max", "-nic", "none", "-display", "none"]
    machine += ["-serial", "file:serial", "-chardev", "pty,id=spare", "-sandbox", SANDBOX]
    machine += ["-daemonize", "-pidfile", "pid"]
    done = backwalk("record", "-o", path, "--timeout", PATIENCE, "--", *machine, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    pid = int((tmp_path / "pid").read_text())
    try:
        assert "char device redirected to /dev/pts/" in done.stdout
        assert os.getsid(pid) != os.getsid(0)
        wait_until(lambda: "go" in (tmp_path / "serial").read_text())
        for thread in Path(f"/proc/{pid}/task").iterdir():
            assert _filters(thread) == _filters(Path("/proc/self")) + 1
        daemon = os.getsid(pid)
    finally:
        os.kill(pid, signal.SIGTERM)
    wait_until(lambda: not is_alive(daemon))
    assert not (tmp_path / "pid").exists()
    assert output_of("verify", path).startswith("ok")
    with api.open(path) as recording:
        assert (recording.console(), recording.info()["ended_by"]) == (b"go", "signal")


def _filters(process):
    return int((process / "status").read_text().partition("Seccomp_filters:")[2].split()[0])


def test_a_daemon_that_cannot_start_says_why(dozer, path):
    done = backwalk("record", "-o", path, "--", "-kernel", dozer, "-m", "4GB", "-daemonize")
    assert done.returncode == 2
    assert "-m 4G" in done.stderr
    assert not path.exists()

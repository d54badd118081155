"""What tools that manage QEMU rely on: QMP, a paused start, a daemon and a sandbox."""

import os
import signal
import subprocess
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
from rig.driven import MIB, Driven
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


def test_the_monitor_cannot_spoil_a_recording(dozer, tmp_path):
    image = tmp_path / "disk"
    subprocess.run(["qemu-img", "create", "-qf", "qcow2", image, "1M"], check=True)
    subprocess.run(["qemu-img", "snapshot", "-c", "old", image], check=True)
    machine = [*small_machine(dozer), "-m", "32,slots=1,maxmem=1G", "-action", "reboot=reset"]
    machine += ["-drive", f"file={image},if=virtio,id=d", "-smp", "1,maxcpus=2"]
    with Driven(tmp_path, *machine) as guest:
        guest.wait_for("go")
        for line in (
            "object_add memory-backend-ram,id=m,size=128M",
            "object_add iothread,id=t",
            f"drive_add 0 if=none,id=late,file={dozer},format=raw,readonly=on",
            "device_add virtio-blk-pci,drive=late,iothread=t,ioeventfd=on",
            "device_add qemu-xhci",
            "one-insn-per-tb on",
            "log nochain",
            "xp /4x 0xfee00000",
            "x /4i $pc",
            "info tlb",
            "i /b 0x60",
            f"dump-guest-memory {tmp_path}/core",
            "system_reset",
        ):
            assert "Error" not in guest.qmp.human(line), line
        guest.wait_for("go")
        for line in (
            "savevm new",
            "loadvm old",
            f"migrate file:{tmp_path}/state",
            "calc_dirty_rate -b 1",
            "device_add pc-dimm,memdev=m",
            "device_add bochs-display",
            "device_add nvme,serial=1,pmrdev=m",
        ):
            assert "the machine is being recorded" in guest.qmp.human(line), line
        guest.qmp("cont")  # QEMU stays paused after any loadvm that fails
        guest.qmp("system_reset")
        guest.wait_for("go")
        guest.finish(32 * MIB)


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

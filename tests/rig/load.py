"""Linux on several CPUs under tests/guests/devices/load.sh, and random routes through it."""

import random
import socket

import backwalk
from backwalk import StopReason, Trigger

from .command import BACKWALK, PATIENCE, running
from .debian_guests import initrd, kernel, quick_image
from .devices import Devices
from .kernels import SOURCES

JOBS = ("disk", "network", "fork", "offline", "plug")


def rounds_in(console):
    return {job: console.count(f"done: {job}".encode()) for job in JOBS}


def _machine(folder, board, topology, model):
    # Under TCG, Debian's 6.12 leaves no room for CPUs that are plugged in later.
    linux, devices = kernel("6.1"), Devices(folder / "devices")
    devices.disk("virtio", "virtio-blk-pci")
    devices.disk("nvme", "nvme,serial=1")
    devices.card("virtio-net-pci", "virtio_net")
    files = ["-kernel", quick_image(linux, folder / "linux"), "-initrd"]
    files.append(initrd(linux, folder / "initrd", init=SOURCES / "devices" / "load.sh"))
    line = f"console=ttyS0 quiet panic=-1 cryptomgr.notests pti=on first_spare={topology[0]}"
    return [
        *("-M", board, "-smp", topology, "-cpu", model, "-m", 256, *files, "-append", line),
        *("-no-reboot", "-display", "none", "-serial", "stdio", *devices.arguments),
        *("-chardev", f"socket,id=control,path={folder}/monitor,server=on,wait=off"),
        *("-mon", "control"),
    ]


def record_under_load(folder, board, topology, model, steps):
    """It ends once there are that many steps, and each job has done a few rounds."""
    path, console = folder / "load.db", b""
    place = "socket-id=2,core-id=0" if "sockets" in topology else "socket-id=0,core-id=2"
    answers = {
        b"plug it in": f"device_add {model}-x86_64-cpu,id=spare,{place},thread-id=0\n",
        b"take it out": "device_del spare\n",
    }
    machine = _machine(folder, board, topology, model)
    with (
        running(BACKWALK, "record", "-o", path, "--timeout", 1500, "--", *machine) as process,
        socket.socket(socket.AF_UNIX) as monitor,
    ):
        for line in process.stdout:
            console += line
            if b"plug it in" in line and console.count(b"plug it in") == 1:
                monitor.connect(f"{folder}/monitor")
            for request, answer in answers.items():
                if request in line:
                    monitor.sendall(answer.encode())
                    monitor.recv(1 << 20)
            if b"done: plug" in line and min(rounds_in(console).values()) > 3:
                with backwalk.open(path) as recording:
                    if recording.end > steps:
                        break
        process.terminate()
        process.communicate(timeout=PATIENCE)
    return path


def check_random_routes(recording, goals=40):
    """Each goal is reached straight from its checkpoint, and by a detour with stops on the way."""
    rng = random.Random(13)
    switches = [event.time for event in recording.events("switch", recording.end // 2)]
    with recording.replay() as witness, recording.replay() as machine:
        witness.take_shortcuts(False)
        for number in range(goals):
            goal = rng.choice(switches) + rng.choice([0, 1, rng.randrange(-50000, 0)])
            witness.seek(recording.start)
            witness.seek(goal)
            machine.scramble_blocks(number % 4 == 3 and number)
            machine.seek(min(goal + rng.randrange(-3_000_000, 3_000_000), recording.end))
            regs = rng.choice([cpu for cpu in witness.cpus if cpu.present]).regs
            triggers = [
                Trigger(StopReason.BREAKPOINT, regs.pc),
                Trigger(StopReason.ACCESS, regs.rsp, 8),
            ]
            for _ in range(5):
                machine.run(goal, triggers)
                for cpu in (cpu for cpu in machine.cpus if cpu.present):
                    cpu.peek(cpu.regs.pc, 64)
            machine.seek(goal)
            assert machine.digest() == witness.digest(), goal

"""Records guests/plugs.c, and plugs a CPU in each time that it asks for one."""

import socket

from .command import BACKWALK, PATIENCE, read_until, running
from .kernels import MACHINE, Run, compiled


def recorded_plugs(folder, board):
    kernel = compiled("plugs", 4, folder)
    machine = ["-M", board, "-kernel", kernel, "-cpu", "max"]
    machine += ["-smp", "2,maxcpus=4", "-vga", "none", *MACHINE, "-mon", "control"]
    machine += ["-chardev", f"socket,id=control,path={folder}/monitor,server=on,wait=off"]
    options = ["-o", folder / "run.db", "--timeout", PATIENCE, "--pass", "all are idle"]
    with (
        running(BACKWALK, "record", *options, "--", *machine) as process,
        socket.socket(socket.AF_UNIX) as monitor,
    ):
        for attempt in range(3):
            read_until(process.stdout, "plug it in")
            if not attempt:
                monitor.connect(f"{folder}/monitor")
            monitor.sendall(b"device_add max-x86_64-cpu,socket-id=0,core-id=3,thread-id=0\n")
        assert process.wait(PATIENCE) == 0, process.stderr.read()
    return Run(folder / "run.db", kernel, "")

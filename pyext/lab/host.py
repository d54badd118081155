"""Boots the lab's host, passes on what the command writes, and ends it."""

import ctypes
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import BinaryIO

from ..errors import LabError
from . import cache, emulators, initramfs, kernel, module, share, software
from .debian import Archive

_POLL_SECONDS = 0.02
_PR_SET_PDEATHSIG = 1
_EMULATOR_LOG = "emulator.log"
_LAST_LINES = 200


class Cpu(StrEnum):
    AMD = "amd"
    INTEL = "intel"


_EMULATORS = {Cpu.AMD: emulators.amd, Cpu.INTEL: emulators.intel}
_KVM = {Cpu.AMD: "kvm-amd npt", Cpu.INTEL: "kvm-intel ept"}


@dataclass(frozen=True)
class Host:
    cpu: Cpu
    kernel_series: str
    nested_paging: bool
    module_source: Path | None


def _job(host: Host, command: Sequence[str], shared: Path | None) -> dict[str, str]:
    """The variables of init.sh."""
    job = {
        "kvm": f"{_KVM[host.cpu]}={int(host.nested_paging)}",
        "command": shlex.join(command),
        "folder": "/root",
    }
    if host.module_source:
        job["load_module"] = "yes"
    if shared:
        real = share.checked(shared)
        job["share"], job["share_alias"] = str(real), os.path.abspath(shared)  # noqa: PTH100
        job["folder"] = str(Path.cwd() if Path.cwd().is_relative_to(real) else real)
        job["lost_and_found"] = "yes" if (real / "lost+found").exists() else ""
    return job


def _emulate(
    launch: emulators.Launch, folder: Path, outputs: dict[str, BinaryIO], timeout: float
) -> bool:
    """Copy ports to `outputs` until the emulator ends, and return whether time ran out."""
    libc, late = ctypes.CDLL(None), threading.Event()
    for port in emulators.PORTS:
        (folder / port).touch()
    with ExitStack() as stack:
        ports = {stack.enter_context((folder / p).open("rb")): to for p, to in outputs.items()}
        emulator = stack.enter_context(
            subprocess.Popen(
                launch.command,
                cwd=folder,
                env=launch.environment,
                stdin=subprocess.DEVNULL,
                stdout=stack.enter_context((folder / _EMULATOR_LOG).open("wb")),
                stderr=subprocess.STDOUT,
                start_new_session=True,
                # However this process ends, the emulator ends with it.
                preexec_fn=lambda: libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )
        )
        stack.callback(emulator.kill)

        def give_up() -> None:
            late.set()
            emulator.kill()

        # A thread keeps the time, since a reader of our output may hold this one up.
        timer = threading.Timer(timeout, give_up)
        stack.callback(timer.cancel)
        timer.start()
        while emulator.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                emulator.wait(_POLL_SECONDS)
            for written, output in ports.items():
                shutil.copyfileobj(written, output)
                output.flush()
    return late.is_set()


def _failure(folder: Path, cause: str) -> LabError:
    for name, title in (("console", "its console log"), (_EMULATOR_LOG, "the emulator's log")):
        if lines := (folder / name).read_text(errors="replace").splitlines():
            return LabError(f"{cause}; {title} ends:", "\n".join(lines[-_LAST_LINES:]))
    return LabError(f"{cause}; its console log is empty")


def _run(
    host: Host,
    job: dict[str, str],
    folder: Path,
    outputs: dict[str, BinaryIO],
    timeout: float,
    notify: Callable[[str], None],
) -> int:
    archive = Archive(folder / "apt", notify)
    linux = kernel.prepare(host.kernel_series, archive)
    built = module.build(host.module_source, linux, notify) if host.module_source else None
    programs = archive.programs("busybox-static", "e2fsprogs")
    busybox = next(programs.glob("**/bin/busybox"))
    (folder / emulators.INITRAMFS).write_bytes(initramfs.build(linux, busybox, built, job))
    # Each emulator wants a disk to itself, even one that is only read.
    disks = [shutil.copyfile(software.disk(programs), folder / "software.img")]
    shared = None
    if "share" in job:
        shared = share.Share(Path(job["share"]), folder / "share.img", programs)
        disks.append(shared.image)

    launch = _EMULATORS[host.cpu](linux, [disk.name for disk in disks], folder, archive)
    late = _emulate(launch, folder, outputs, timeout)
    status = (folder / "status").read_bytes()
    if not (status.endswith(b"\n") and status.strip().isdigit()):
        cause = f"timed out after {timeout:g} s" if late else "stopped before the command was done"
        untouched = f", and {shared.folder} is as it was" if shared else ""
        raise _failure(folder, f"the lab's host {cause}{untouched}")
    if shared:
        shared.bring_back(notify)
    return int(status)


def run(
    host: Host,
    command: Sequence[str],
    *,
    shared: Path | None,
    timeout: float,
    console_log: Path | None,
    notify: Callable[[str], None],
) -> int:
    """Run a command as root on a new host, and return its status. `timeout` starts at power-on."""
    try:
        if host.module_source:
            module.check_source(host.module_source)
        job = _job(host, command, shared)
        with ExitStack() as stack:
            outputs = {"stdout": sys.stdout.buffer, "stderr": sys.stderr.buffer}
            if console_log:
                outputs["console"] = stack.enter_context(console_log.open("wb"))
            return _run(host, job, stack.enter_context(cache.scratch()), outputs, timeout, notify)
    except BrokenPipeError:
        raise
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        raise LabError(f"cannot run the lab: {where}{error.strerror}") from error

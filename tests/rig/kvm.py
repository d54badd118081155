"""Records guests under KVM, in the lab."""

import shlex
import shutil
import sqlite3
from contextlib import closing

from .kernels import Run, compiled, firmware_machine, linux_machine, small_machine
from .lab import lab_output

# Each byte on the console and each word of video memory is an exit, and the lab's are slow.
_QUIET_LINUX = "quiet no_timer_check"


def record_command(name, machine, *options):
    """It records NAME.db, and keeps the guest's console in NAME.txt."""
    record = ["backwalk", "record", "--accel", "kvm", "--timeout", 600, *options]
    screen = [] if "-vga" in machine else ["-vga", "none"]
    command = shlex.join(map(str, [*record, "-o", f"{name}.db", "--", *machine, *screen]))
    return f"{command} >{name}.txt"


def record_line(name, machine, *options, status=1):
    return (
        f"status=0; {record_command(name, machine, *options)} || status=$?; [ $status = {status} ]"
    )


def _run(folder, name, kernel):
    return Run(folder / f"{name}.db", kernel, (folder / f"{name}.txt").read_text(errors="replace"))


def small_guests(folder, cpu, guests, more_lines=()):
    """The firmware, timed while it is recorded, and each (name, paging) untimed. Runs by name."""
    lines, kernels = [record_line("firmware", firmware_machine(folder))], {"firmware": None}
    for name, paging in guests:
        kernel = kernels[f"{name}{paging}"] = compiled(name, paging, folder)
        lines.append(
            record_line(kernel.stem, [*small_machine(kernel), "-nodefaults"], "--no-follow")
        )
    lab_output("\n".join([*lines, *more_lines]), folder, cpu=cpu, timeout=800)
    return {name: _run(folder, name, kernel) for name, kernel in kernels.items()}


def linux_story(debian, folder, *lab_options, parameters="", cpus=1, setup="", **lab_settings):
    for name in ("bzImage", "initrd.cpio"):
        shutil.copy(debian / name, folder)
    machine = linux_machine(folder, f"{_QUIET_LINUX} {parameters}")
    line = record_line("linux", [*machine, "-smp", cpus], "--no-follow", status=0)
    lab_output(f"{setup}\n{line}", folder, *lab_options, **{"timeout": 800} | lab_settings)
    return _run(folder, "linux", debian / "vmlinux")


def untimed_copy(run, folder):
    """The file as its recorder left it, whether or not a test has opened it since."""
    path = shutil.copyfile(run.path, folder / "untimed.db")
    with closing(sqlite3.connect(path)) as db:
        db.executescript(
            "UPDATE checkpoints SET time = NULL WHERE id > 0; DELETE FROM event_chunks; "
            "DELETE FROM console; DELETE FROM root_sightings; DELETE FROM summaries; "
            "DELETE FROM facts WHERE name = 'end'; DELETE FROM follower_counts; "
            "UPDATE checksums SET sum = 0; DELETE FROM waypoints; DELETE FROM waypoint_contents"
        )
    return path

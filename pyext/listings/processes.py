"""Processes as text that a person can read."""

from collections.abc import Sequence

from ..linux.processes import Process
from ..process import ProcessReplay
from ..text.notation import code_address, printable
from ..text.tables import table


def process_table(processes: Sequence[Process]) -> str:
    rows = [
        (
            str(process.pid),
            str(process.parent),
            str(process.start),
            "end" if process.end is None else str(process.end),
            printable(process.name if process.spaces else f"[{process.name}]"),
            ", ".join("/".join(map(hex, space.roots)) for space in process.spaces),
        )
        for process in processes
    ]
    return table(("pid", "parent", "from", "until", "name", "roots"), rows)


def ending_text(process: ProcessReplay) -> str:
    return f"process {process.pid} {process.ending or 'outlives the recording'}"


def process_summary(process: ProcessReplay) -> str:
    """With a warning for each of its files that could not be had as the user meant."""
    life, others = process.life, process.life.host_files.other_builds
    lines = [
        f"process {process.pid} ({printable(process.name)}) starts at time {process.start}, and "
        + (
            f"{process.ending} at time {process.end}"
            if process.ending
            else "outlives the recording"
        )
    ]
    lines += [
        f"warning: {printable(path)} has no symbols; give a folder that has it with --sysroot"
        for path in life.missing_files
    ]
    used = {*life.missing_files, *(file.guest_path for file in life.files)}
    lines += [
        f"warning: {printable(str(other))} is another build than the guest's, and is not used"
        for path, other in others.items()
        if path in used
    ]
    program = life.host_files.program
    if program and program.absolute() not in (file.path for file in life.files):
        lines.append(f"warning: this process never runs {program}, or runs another build of it")
    return "\n".join(lines)


def thread_table(process: ProcessReplay, selected: int) -> str:
    rows = [
        (
            f"{'*' if thread.tid == selected else ' '} {thread.tid}",
            thread.name,
            thread.state,
            code_address(thread.regs.pc, thread.locate(thread.regs.pc).name),
        )
        for thread in process.threads
    ]
    return table(("thread", "name", "state", "next"), rows)


def files_table(process: ProcessReplay) -> str:
    rows = [
        (hex(file.offset), printable(file.guest_path), printable(str(file.path)))
        for file in process.files
    ]
    return table(("offset", "file", "read from"), rows)

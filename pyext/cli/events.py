"""`backwalk events`."""

from functools import cache

import click

from ..errors import ReplayError, TimeError
from ..events import OF_DISKS, Event, EventKind, exception_name
from ..machine import Machine
from ..recording import Recording
from ..text.notation import parse_time
from ..x86.entries import bits_in, in_bit_order
from .options import (
    cpus_option,
    jobs_option,
    json_option,
    recording_argument,
)
from .output import print_json_list

_FILL_ON_MISS, _FILL_ON_NEW_ROOT = 4, 8


def _exception_details(event: Event) -> str:
    details = [exception_name(event.vector or 0)]
    if event.error_code is not None:
        details.append(f"error code {event.error_code:#x}")
    if event.cr2 is not None:
        details.append(f"CR2 {event.cr2:#x}")
    return ", ".join(details)


def _reset_details(event: Event, machine: Machine) -> str:
    """Only its effect shows whether it was an INIT, a start-up IPI or a plug."""
    if not event.size:
        return "unplugged"
    try:
        cpu = machine.cpus[event.cpu]
        machine.seek(event.time)
        plugged = "" if cpu.present else "plugged in, "
        machine.step()
    except (ReplayError, TimeError):
        return ""
    if cpu.regs.halted:
        return f"{plugged}waits to be started"
    return f"{plugged}starts at {cpu.regs.cs:04x}:{cpu.regs.rip:04x}"


def _fill_details(event: Event) -> str:
    if event.value & _FILL_ON_NEW_ROOT:
        return f"for the new CR3 {event.address:#x}"
    if event.value & _FILL_ON_MISS:
        return f"for a miss at {event.address:#x}"
    return "ahead of an access" if event.size else "empties the TLB"


def _as_json(event: Event) -> dict[str, object]:
    more = ("vector", "error_code", "cr2") if event.kind is EventKind.EXCEPTION else ()
    of_disk = ("drive", "length") if event.kind in OF_DISKS else ()
    return {name: getattr(event, name) for name in (*event.__match_args__, *more, *of_disk)}


def _listed(options: tuple[str, ...]) -> list[str] | None:
    return [word for option in options for word in option.split(",")] or None


def _details(event: Event) -> str:
    match event.kind:
        case EventKind.PORT | EventKind.MMIO:
            return f"{event.address:#x} gave {event.value:#0{2 + 2 * event.size}x}"
        case EventKind.RDMSR | EventKind.WRMSR:
            return f"{event.address:#x}: " + (f"{event.value:#x}" if event.size else "#GP")
        case EventKind.CPUID:
            return f"leaf {event.address % 2**32:#x}, subleaf {event.address >> 32:#x}"
        case EventKind.INTERRUPT | EventKind.NMI | EventKind.TRAP:
            return f"vector {event.value:#x}"
        case EventKind.FILL:
            return _fill_details(event)
        case EventKind.MMU:
            return f"entry {event.address:#x} +" + " +".join(in_bit_order(bits_in(event.value, 1)))
        case EventKind.FAULT:
            return f"address {event.address:#x}, error code {event.value:#x}"
        case EventKind.DMA | EventKind.PATCH:
            return f"{event.size} bytes at RAM offset {event.address:#x}"
        case EventKind.DISK_READ | EventKind.DISK_WRITE:
            return f"drive {event.drive}, {event.length} bytes at sector {event.address // 512}"
        case EventKind.DISK_FLUSH:
            return f"drive {event.drive}"
        case EventKind.RESULT:
            return f"{event.size} bytes from the host's CPU"
        case EventKind.SCREEN:
            return f"{event.size} bytes of the graphics card's state, from byte {event.address}"
        case EventKind.MAP:
            return f"{event.size // 32} ranges of RAM and ROM, A20 {'on' if event.value else 'off'}"
        case EventKind.CONSOLE:
            return ascii(chr(event.value % 256))
        case EventKind.EXCEPTION:
            return _exception_details(event)
        case EventKind.SWITCH:
            return f"to CPU {event.value}"
        case EventKind.RESET | EventKind.DIVERGENCE | EventKind.TRIPLE_FAULT:
            return ""
        case _:
            return f"{event.value:#x}"


@click.command(epilog=f"The kinds are {', '.join(EventKind)}.")
@recording_argument
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    metavar="KIND",
    help="List only events of this kind; may be repeated.",
)
@click.option(
    "--vector",
    "vectors",
    multiple=True,
    metavar="N|NAME",
    help="List only this vector, such as 13, GP or '#PF'. Without --kind, only exceptions.",
)
@click.option("--from", "start", default="start", metavar="T", help="From this time on.")
@click.option("--to", "end", default="end", metavar="T", help="Before this time.")
@cpus_option
@jobs_option
@json_option
def events(
    path: str,
    kinds: tuple[str, ...],
    vectors: tuple[str, ...],
    start: str,
    end: str,
    cpus: tuple[int, ...],
    jobs: int | None,
    as_json: bool,
) -> None:
    """List what entered the machine from outside, the MMU's writes, and exceptions.

    Exceptions are found by replaying. The other kinds are read from the log.
    """
    with Recording(path) as recording:
        span = parse_time(start, recording), parse_time(end, recording)
        found = recording.events(_listed(kinds), *span, _listed(vectors), jobs, cpus or None)
        if as_json:
            print_json_list(map(_as_json, found))
            return
        width = max(len("time"), len(str(recording.end)))
        has_several_cpus, machine = recording.cpus > 1, cache(recording.replay)

        def show(time: object, cpu: object, kind: str, rip: str, details: str) -> None:
            who = f"{cpu:>3}  " if has_several_cpus else ""
            print(f"{time:>{width}}  {who}{kind:<12}  {rip:<18}  {details}")

        show("time", "cpu", "kind", "rip", "details")
        for event in found:
            is_one_reset = has_several_cpus and event.kind is EventKind.RESET
            details = _reset_details(event, machine()) if is_one_reset else _details(event)
            show(event.time, event.cpu, event.kind, hex(event.rip), details)

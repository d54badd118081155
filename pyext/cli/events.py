"""`backwalk events`."""

import click

from ..events import Event, EventKind
from ..notation import parse_time
from ..paging.entries import bits_in, in_bit_order
from ..recording import Recording
from .options import (
    json_option,
    recording_argument,
)
from .output import print_json_list

_EXCEPTIONS = "DE DB - BP OF BR UD NM DF - TS NP SS GP PF - MF AC MC XM".split()


def _exception_details(event: Event) -> str:
    error_code, vector = divmod(event.value, 2**32)
    name = _EXCEPTIONS[vector] if vector < len(_EXCEPTIONS) else "-"
    details = [f"vector {vector:#x}" if name == "-" else f"#{name}"]
    details += [f"error code {error_code:#x}"] * (name in ("TS", "NP", "SS", "GP", "PF"))
    details += [f"address {event.address:#x}"] * (name == "PF")
    return ", ".join(details)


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
        case EventKind.MMU:
            return f"entry {event.address:#x} +" + " +".join(in_bit_order(bits_in(event.value, 1)))
        case EventKind.FAULT:
            return f"address {event.address:#x}, error code {event.value:#x}"
        case EventKind.DMA | EventKind.PATCH:
            return f"{event.size} bytes at RAM offset {event.address:#x}"
        case EventKind.MAP:
            return f"{event.size // 32} ranges of RAM and ROM, A20 {'on' if event.value else 'off'}"
        case EventKind.CONSOLE:
            return ascii(chr(event.value % 256))
        case EventKind.EXCEPTION:
            return _exception_details(event)
        case EventKind.RESET | EventKind.DIVERGENCE | EventKind.TRIPLE_FAULT:
            return ""
        case _:
            return f"{event.value:#x}"


@click.command(epilog=f"The kinds are {', '.join(EventKind)}.")
@recording_argument
@click.option("--kind", "kinds", multiple=True, metavar="KIND", help="Only these; may be repeated.")
@click.option("--from", "start", default="start", metavar="T", help="From this time on.")
@click.option("--to", "end", default="end", metavar="T", help="Before this time.")
@json_option
def events(path: str, kinds: tuple[str, ...], start: str, end: str, as_json: bool) -> None:
    """List what entered the machine from outside, and the MMU's writes."""
    with Recording(path) as recording:
        found = recording.events(
            [kind for listed in kinds for kind in listed.split(",")] or EventKind,
            parse_time(start, recording),
            parse_time(end, recording),
        )
        if as_json:
            print_json_list({name: getattr(e, name) for name in e.__match_args__} for e in found)
            return
        width = max(len("time"), len(str(recording.end)))
        print(f"{'time':>{width}}  {'kind':<12}  {'rip':<18}  details")
        for event in found:
            print(f"{event.time:>{width}}  {event.kind:<12}  {event.rip:<#18x}  {_details(event)}")

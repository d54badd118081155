"""The commands that look into a recording: info, verify, events, index and pte."""

import json
import shlex
import warnings
from pathlib import Path

import click

from ..debugger.listings import history_table, moves_frame
from ..engine.pools import NO_FOLLOWING
from ..errors import DamageError, DamageWarning, ReplayError
from ..events import Event, EventKind
from ..following import await_recording
from ..notation import parse_address, parse_time, printable
from ..paging import questions
from ..paging.entries import FRAME, bit_or_frame, bits_in, in_bit_order
from ..recording import Recording
from ..verify import Verdict
from .options import (
    address_in,
    check_is_no_file,
    follow_option,
    jobs_option,
    json_option,
    recording_argument,
    scheduler_option,
    space_options,
)
from .output import EXIT_UNSOUND, as_json_object, print_json_list, say

_EXCEPTIONS = "DE DB - BP OF BR UD NM DF - TS NP SS GP PF - MF AC MC XM".split()


@click.command()
@recording_argument
@json_option
def info(path: str, as_json: bool) -> None:
    """Show what a recording holds."""
    with Recording(path) as recording:
        facts = recording.info()
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    facts["arguments"] = shlex.join(facts["arguments"])
    for name, value in facts.items():
        text = json.dumps(value) if isinstance(value, bool) else str(value)
        print(f"{name + ':':<15} {printable(text)}")


class _Tally:
    """Counts what is replayed, and prints each failure once, as soon as it is known."""

    def __init__(self) -> None:
        self.steps = self.intervals = self.sound = self.dropped = 0
        self._reached: int | None = None
        self._shown: set[str] = set()

    def note(self, verdict: Verdict) -> None:
        self.steps += verdict.end - verdict.start
        self.intervals += verdict.end > verdict.start
        self.sound += verdict.end > verdict.start and not verdict.failure
        self.dropped += 0 if self._reached is None else verdict.start - self._reached
        self._reached = verdict.end
        if verdict.failure:
            self.show(verdict.failure)

    def show(self, failure: ReplayError) -> None:
        if str(failure) not in self._shown:
            self._shown.add(str(failure))
            print(printable(str(failure)), flush=True)


@click.command()
@recording_argument
@jobs_option
@scheduler_option
@follow_option
def verify(path: str, jobs: int | None, scheduler: str | None, follow: bool) -> int:
    """Replay all of a recording against its landmarks."""
    failures: list[ReplayError]
    warnings.simplefilter("ignore", DamageWarning)
    tally = _Tally()
    if follow:
        await_recording(Path(path))
    try:
        with Recording(path) as recording:
            failures = recording.verify(jobs, follow, tally.note, scheduler)
            if not failures:
                intervals = f"{tally.intervals} interval{'s' * (tally.intervals != 1)}"
                print(f"ok: {tally.steps} steps in {intervals} replay as recorded")
                if recording.loss:
                    say(f"warning: {recording.loss}")
            if tally.dropped:
                print(
                    f"{tally.dropped} steps were dropped by the flight recorder before their turn"
                )
            if (patched := recording.info().get("patched_bytes")) is not None:
                print(f"{patched} bytes of saved flags and FPU padding are patched at checkpoints")
    except DamageError as damage:
        failures = [damage]
    for failure in failures:
        tally.show(failure)
    if spans := _joined([failure.affected for failure in failures if failure.affected]):
        listed = ", ".join(f"{span.start} to {span.stop}" for span in spans)
        rest = "all other intervals replay as recorded" if tally.sound else "no interval is left"
        print(f"affected: times {listed}; {rest}")
    return EXIT_UNSOUND if failures else 0


def _joined(spans: list[range]) -> list[range]:
    joined: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        if joined and span.start <= joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(span.stop, joined[-1].stop))
        else:
            joined.append(span)
    return joined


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


@click.command()
@recording_argument
@jobs_option
@scheduler_option
@follow_option
def index(path: str, jobs: int | None, scheduler: str | None, follow: bool) -> None:
    """Build the PTE index now, and not at the first query."""
    if follow and scheduler is not None:
        raise click.UsageError(NO_FOLLOWING)
    if follow:
        await_recording(Path(path))
    with Recording(path) as recording:
        if follow:
            for _reached in recording.follow_index(jobs):
                pass
        else:
            recording.build_index(jobs, scheduler)
    say(f"{path} is indexed")


@click.command()
@recording_argument
@click.argument("address", metavar="VADDR", type=check_is_no_file)
@space_options("all")
@click.option(
    "--level", type=click.IntRange(1, 5), metavar="N", help="1 is the PTE. [default: leaf]"
)
@click.option("--bit", metavar="NAME", help="Only changes that set or clear it, such as dirty.")
@click.option("--entry", is_flag=True, help="VADDR is the physical address of an entry.")
@click.option("--from", "start", default="start", metavar="T", help="From this time on.")
@click.option("--to", "end", default="end", metavar="T", help="Before this time.")
@json_option
def pte(
    path: str,
    address: str,
    cr3: int | None,
    pid: int | str | None,
    level: int | None,
    bit: str | None,
    entry: bool,
    start: str,
    end: str,
    symbols: Path | None,
    as_json: bool,
) -> None:
    """Show every change to the page-table entry of an address, which is hex or a symbol."""
    if entry and (cr3, pid, level) != (None, None, None):
        raise click.UsageError(
            "--entry names one entry, so it goes with no --cr3, --pid or --level"
        )
    name = None if bit is None else bit_or_frame(bit)
    with Recording(path, symbols) as recording:
        number = parse_address(address) if entry else address_in(address, recording)
        span = parse_time(start, recording), parse_time(end, recording)
        if entry:
            questions.check_entry(recording.paging_modes, number)
            changes = recording.entry_history(number, *span)
        else:
            questions.check_address(recording.paging_modes, number, level, name)
            changes = recording.pte_history(number, cr3, level, *span, pid=pid)
        if name == FRAME:
            changes = list(filter(moves_frame, changes))
        elif name:
            changes = [change for change in changes if name in change.set | change.cleared]
        if as_json:
            print_json_list(map(as_json_object, changes))
        elif changes:
            print(history_table(changes, recording.replay()))
        else:
            where = "" if cr3 is None else f" under CR3 {cr3:#x}"
            where += "" if pid is None else f" in process {pid}"
            say(f"the recording has no such change for {number:#x}{where}")

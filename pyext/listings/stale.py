"""The report of `backwalk stale`."""

from collections import Counter
from collections.abc import Sequence

from ..analysis.paging.wording import changed_bits, writer
from ..analysis.tlb.first_uses import MOST_USES
from ..analysis.tlb.verdicts import StaleUse
from ..engine.protocol import Access, StaleVerdict
from ..machine import Machine
from ..recording import Recording
from ..text.notation import code_address, printable
from ..x86.entries import LEVEL_NAMES, page_of
from .stale_findings import Finding, findings_of
from .tlb import LOST

_REASONS = {
    StaleVerdict.OWN: "by the code that made the store",
    StaleVerdict.LATE: "after the writer had finished",
    StaleVerdict.FREED: "after the frame was freed",
    StaleVerdict.UNFLUSHED: "after the writer had gone back to waiting, and it never flushes",
    StaleVerdict.IN_FLIGHT: "while the writer could still flush, which is no bug",
}


def _counted(count: int, noun: str) -> str:
    plural = "es" if noun == Access.FETCH else "s"
    return f"{count:,} {noun}{plural if count > 1 else ''}"


def _headline(uses: list[StaleUse]) -> str:
    counts = Counter(use.access for use in uses)
    accesses = " and ".join(_counted(count, access) for access, count in counts.items())
    pages = {page_of(use.vaddr) for use in uses}
    where = (
        f"page {min(pages):#x}" if len(pages) == 1 else f"{len(pages):,} pages from {min(pages):#x}"
    )
    lost = " and ".join(dict.fromkeys(LOST[use.lost] for use in uses))
    if any(use.table is None for use in uses):
        return f"{accesses} in {where} after the entry lost {lost}"
    if any(use.verdict is StaleVerdict.FREED for use in uses):
        return f"{accesses} in {where} through a page table that was freed before its flush"
    return f"{accesses} in {where} through a page table, after the entry above it lost {lost}"


def _reason(use: StaleUse) -> str:
    if use.verdict is StaleVerdict.FREED and use.table is not None:
        return "after the page table was freed"
    if use.verdict is StaleVerdict.UNFLUSHED and use.cpu != use.change.cpu:
        return "on a CPU that the writer never made flush"
    return _REASONS[use.verdict]


def _flush(use: StaleUse, machine: Machine) -> str:
    if use.flushed is None:
        return "never"
    machine.seek(use.flushed)
    where = code_address(machine.regs.rip, machine.name_at(machine.regs.pc))
    delay = _counted(use.flushed - use.change.time, "step")
    return f"time {use.flushed}, {delay} after the store, at {where}"


def _describe(finding: Finding, recording: Recording, machine: Machine) -> str:
    uses, place = finding.uses, recording.code_place
    stores = {use.change for use in uses}
    earliest = min(uses, key=lambda use: use.change.time)
    store, verdicts = earliest.change, Counter((use.verdict, _reason(use)) for use in uses)
    task = f", in {finding.task}" if finding.task else ""
    who = writer(store, recording.cpus)
    fields = {
        "verdict": [
            f"{verdict}: {_counted(count, 'use')} {reason}"
            for (verdict, reason), count in verdicts.items()
        ],
        "stores": [f"{len(stores):,} by this code; the first one follows"] * (len(stores) > 1),
        "store": [
            f"time {store.time}, by {who} at {place(store.rip, store.time)}{task}",
            f"{LEVEL_NAMES[store.level]} {store.entry:#x} went from {store.old:#x} "
            f"to {store.new:#x} ({changed_bits(store)})",
        ],
        "table": [] if earliest.table is None else [f"{earliest.table:#x}"],
        "stack": [printable(frame) for frame in finding.stack],
        "flushed": [_flush(earliest, machine)],
    }
    for label, use in (("first use", uses[0]), ("last use", uses[-1]))[: len(uses)]:
        code = place(use.rip, use.time)
        cpu = f" on CPU {use.cpu}" * (recording.cpus > 1)
        fields[label] = [f"time {use.time}, {use.access} of {use.vaddr:#x}{cpu} at {code}"]
    lines = [
        f"  {'' if index else label + ':':<11}{line}"
        for label, its_lines in fields.items()
        for index, line in enumerate(its_lines)
    ]
    return "\n".join([_headline(uses), *lines])


def no_finding(uses: Sequence[StaleUse], recording: Recording) -> str:
    """What to say when all of `uses` are in flight."""
    reach = f" up to time {recording.end}, where the recording breaks off"
    reach *= not recording.info()["complete"]
    if not uses:
        return f"no access went through a stale TLB entry{reach}"
    count = f"{MOST_USES:,} or more uses" if len(uses) >= MOST_USES else _counted(len(uses), "use")
    unseen = "; for Linux, give its vmlinux to find uses of freed frames" * (not recording.symbols)
    return (
        f"no flush is missing{reach}: {count} of stale TLB entries came while the writer could "
        f"still flush, and `backwalk stale --all` lists those{unseen}"
    )


def findings_among(uses: Sequence[StaleUse]) -> list[StaleUse]:
    return [use for use in uses if use.verdict is not StaleVerdict.IN_FLIGHT]


def stale_report(uses: Sequence[StaleUse], recording: Recording) -> str:
    with recording.replay() as machine:
        parts = [_describe(one, recording, machine) for one in findings_of(uses, recording)]
    findings = len(findings_among(uses))
    if max(findings, len(uses) - findings) >= MOST_USES:
        parts.append(f"After the first {MOST_USES:,} uses, each further store counts once.")
    return "\n\n".join(parts)


def missing_flushes(recording: Recording) -> str:
    """The report of the findings, or why there is none."""
    uses = recording.stale_uses(in_flight=True)
    return stale_report(findings_among(uses), recording) or no_finding(uses, recording)

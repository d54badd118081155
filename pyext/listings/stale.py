"""The report of `backwalk stale`."""

from collections import Counter
from collections.abc import Sequence

from ..analysis.paging.wording import changed_bits, writer
from ..analysis.tlb.first_uses import MOST_USES
from ..analysis.tlb.stale import StaleSearch, UnjudgedUse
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
# As in replay/engine/passes/stale/doubts.c.
_SHOOTDOWN_STEPS = 100_000


def _counted(count: int, noun: str) -> str:
    plural = "es" if noun == Access.FETCH else "s"
    return f"{count:,} {noun}{plural if count > 1 else ''}"


def _use_count(count: int) -> str:
    return f"{MOST_USES:,} or more uses" if count >= MOST_USES else _counted(count, "use")


def _is_undecided(use: StaleUse) -> bool:
    return use.verdict is StaleVerdict.IN_FLIGHT and use.flushed is None


def _when_and_where(use: StaleUse | UnjudgedUse, recording: Recording) -> str:
    cpu = f" on CPU {use.cpu}" * (recording.cpus > 1)
    code = recording.code_place(use.rip, use.time)
    return f"time {use.time}, {use.access} of {use.vaddr:#x}{cpu} at {code}"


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
        if use.flushed is None:
            return "on a CPU that the writer never made flush"
        return (
            "on a CPU that the writer did not make flush in time: "
            f"the limit is {_SHOOTDOWN_STEPS:,} of its steps after its own flush"
        )
    if _is_undecided(use):
        return "left undecided: the writer could still flush, but the recording ends with no flush"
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
        fields[label] = [_when_and_where(use, recording)]
    lines = [
        f"  {'' if index else label + ':':<11}{line}"
        for label, its_lines in fields.items()
        for index, line in enumerate(its_lines)
    ]
    return "\n".join([_headline(uses), *lines])


def search_of(recording: Recording, jobs: int | None = None) -> StaleSearch:
    return recording._queries.stale_search(jobs, MOST_USES)


def unjudged_note(search: StaleSearch, recording: Recording) -> str:
    """It is empty if each use has a verdict."""
    if not search.unjudged:
        return ""
    return (
        f"{_use_count(len(search.unjudged))} went through TLB entries that were already stale when "
        "the recording began, and cannot be judged, because the stores lie before its start; "
        f"the first is at {_when_and_where(search.unjudged[0], recording)}"
    )


def no_finding(search: StaleSearch, recording: Recording) -> str:
    """What to say when all judged uses are in flight."""
    uses = search.uses
    reach = f" up to time {recording.end}, where the recording breaks off"
    reach *= not recording.info()["complete"]
    if search.unjudged:
        reach += " for the stores that the recording holds"
    if not uses and search.unjudged:
        return f"there is no finding{reach}"
    if not uses:
        return f"no access went through a stale TLB entry{reach}"
    unseen = "; for Linux, give its vmlinux to find uses of freed frames" * (not recording.symbols)
    in_flight = (
        f"{_use_count(len(uses))} of stale TLB entries came while the writer could still flush"
    )
    listing = f"`backwalk stale --all` lists those{unseen}"
    if undecided := sum(map(_is_undecided, uses)):
        return (
            f"it is undecided whether a flush is missing{reach}: {in_flight}, but for "
            f"{undecided:,} of them the CPU had not flushed the entry when the recording ended; "
            f"{listing}"
        )
    outcome = "there is no finding" if search.unjudged else "no flush is missing"
    return f"{outcome}{reach}: {in_flight}, and {listing}"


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
    search = search_of(recording)
    report = stale_report(findings_among(search.uses), recording) or no_finding(search, recording)
    return "\n\n".join(filter(None, [report, unjudged_note(search, recording)]))

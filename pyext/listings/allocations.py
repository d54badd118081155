"""The life of an address as text, in the manner of a KASAN report."""

import re
from collections.abc import Sequence

from ..analysis.allocations.allocators import AllocationKind, Allocator
from ..analysis.allocations.life import Allocation
from ..text.tables import table
from .calls import task_text

_MOST_ROWS = 24
_PHRASES = {
    AllocationKind.ALLOC: "allocated",
    AllocationKind.FREE: "freed",
    AllocationKind.RCU: "given to kfree_rcu",
}
# Frames in these functions only pass a request on.
_PLUMBING = re.compile(
    r"_*(k[mzcr]e?alloc|kv(malloc|free)|kfree($|_rcu|_const)|kmem_cache_|v[mz]alloc|vfree|vunmap"
    r"|(get|remove)_vm_area|(folio_)?alloc(_pages|$|_noprof)|get_(free|zeroed)_page|free_(unref_)?pages?)"
)


def _caller(event: Allocation) -> str:
    frames = [frame for frame in event.stack[1:] if not _PLUMBING.match(frame.function or "")]
    return (frames[0].name or hex(frames[0].address)) if frames else ""


def _noun(event: Allocation) -> str:
    if event.cache:
        return f"{event.cache} object"
    return {Allocator.SLAB: "large kmalloc", Allocator.PAGE: "block of pages"}.get(
        event.allocator, "vmalloc area"
    )


def _stack(event: Allocation, names_cpus: bool) -> str:
    task = task_text(event.process, event.pid, event.tid)
    who = f" by {task}" * bool(task) + f" on CPU {event.cpu}" * names_cpus
    lines = [f"{_PHRASES[event.kind].capitalize()} at time {event.time}{who}:"]
    for frame in event.stack:
        line = frame.lines[-1] if frame.lines else None
        lines.append(f"  {frame.name or hex(frame.address)}" + f" at {line}" * bool(line))
    return "\n".join(lines)


def _life_ending_with(events: Sequence[Allocation], last: int) -> list[Allocation]:
    """The events of one object, back to its allocation."""
    found = []
    for event in reversed(events[: last + 1]):
        if event.allocator is events[last].allocator:
            found.append(event)
            if event.kind is AllocationKind.ALLOC:
                break
    return found[::-1]


def _latest_lives(events: Sequence[Allocation]) -> list[list[Allocation]]:
    """The last object's, and the one before. The pages under a slab's objects say less."""
    last = len(events) - 1
    objects = [n for n, event in enumerate(events) if event.allocator is not Allocator.PAGE]
    is_reused = (
        any(e.kind is AllocationKind.ALLOC for e in events[objects[-1] + 1 :]) if objects else True
    )
    life = _life_ending_with(events, last if is_reused else objects[-1])
    earlier = [n for n in objects or range(len(events)) if events[n].time < life[0].time]
    return [life, _life_ending_with(events, earlier[-1])] if earlier else [life]


def _summary(vaddr: int, life: Sequence[Allocation]) -> str:
    last = life[-1]
    offset = vaddr - last.address
    where = f"{offset} bytes inside" if offset < last.size else f"{offset - last.size} bytes after"
    state = "freed" if last.kind is AllocationKind.FREE else "live"
    return f"{where} the {state} {_noun(last)} of {last.size} bytes at {last.address:#x}"


def life_report(vaddr: int, events: Sequence[Allocation], names_cpus: bool, whole: bool) -> str:
    """Unless it is `whole`, it has the last events, and the stacks of the last two objects."""
    shown = events if whole else events[-_MOST_ROWS:]
    rows = [
        (
            *(str(event.time), str(event.cpu) * names_cpus),
            *(task_text(event.process, event.pid, event.tid), event.kind),
            *(event.cache or event.allocator, hex(event.address), str(event.size), _caller(event)),
        )
        for event in shown
    ]
    listing = table(("time", "cpu", "process", "event", "from", "address", "size", "caller"), rows)
    if earlier := len(events) - len(shown):
        listing = f"({earlier} earlier events are left out; add `all` to see them)\n{listing}"
    life, *before = _latest_lives(events)
    parts = [listing]
    if whole:
        parts += (_stack(event, names_cpus) for event in events)
    for one in () if whole else before:
        parts.append(f"Earlier, it was {_summary(vaddr, one)}.")
        parts += (_stack(event, names_cpus) for event in one)
    parts.append(f"Now {vaddr:#x} is {_summary(vaddr, life)}.")
    parts += (_stack(event, names_cpus) for event in life if not whole)
    return "\n\n".join(parts)

"""The words for a change to an entry, which the listings and the timeline share."""

from ...linux.absent import AbsentEntries
from ...x86.entries import FRAME, PRESENT_BIT, PteChange, Writer, frame_moves, in_bit_order


def writer(change: PteChange, cpus: int) -> str:
    """Such as "mmu", or "mmu on CPU 1" in a recording of several CPUs."""
    has_cpu = cpus > 1 and change.by is not Writer.DMA
    return f"{change.by} on CPU {change.cpu}" if has_cpu else change.by


def absence(value: int, level: int, absent: AbsentEntries) -> str:
    """Such as "not present: swap entry, type 0, offset 0x2a"."""
    meaning = absent.decode(value, level)
    return f"not present: {meaning}" if meaning else "not present"


def changed_bits(
    change: PteChange, moves: bool | None = None, absent: AbsentEntries | None = None
) -> str:
    """Such as "+A +D", or "-RW frame" when the entry also points somewhere else.

    `moves` says that it does, for a caller who knows where a cleared entry pointed before.
    """
    words = [f"+{name}" for name in in_bit_order(change.set)]
    words += [f"-{name}" for name in in_bit_order(change.cleared)]
    if frame_moves([change]) if moves is None else moves:
        words.append(FRAME)
    if not change.new & PRESENT_BIT and (change.new or not words):
        words.append(absence(change.new, change.level, absent or AbsentEntries(None)))
    return " ".join(words)

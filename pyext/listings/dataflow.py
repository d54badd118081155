"""The hops of a value as text: a table, and then how each part of the value began."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from ..analysis.dataflow.hops import Hop, HopKind, Operand
from ..text.tables import table

_LONGEST_SHOWN_VALUE = 16
_MOST_ORIGINS = 16
_ORIGINS = {
    HopKind.COMPUTED: "computed",
    HopKind.PORT: "read from port {:#x}",
    HopKind.MMIO: "read from a device at physical address {:#x}",
    HopKind.DMA: "written by DMA",
    HopKind.MMU: "written by the MMU",
    HopKind.RESET: "set by a reset of the CPU",
    HopKind.INITIAL: "already there when the recording began",
    HopKind.UNKNOWN: "changed in a way that cannot be followed",
}


def _offsets(offsets: Sequence[int]) -> str:
    runs = ([n for _, n in run] for _, run in groupby(enumerate(offsets), lambda p: p[1] - p[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def _name(operand: Operand) -> str:
    if operand.register is None:
        is_virtual = operand.vaddr is not None
        return f"[{operand.vaddr:#x}]" if is_virtual else f"[physical {operand.paddr:#x}]"
    part = _offsets(range(operand.offset, operand.offset + operand.size))
    return f"{operand.register}[{part}]" if operand.offset else operand.register


def _with_value(operand: Operand) -> str:
    is_shown = operand.value is not None and operand.size <= _LONGEST_SHOWN_VALUE
    return f"{_name(operand)} = {operand.value:#x}" if is_shown else _name(operand)


def _typed(operand: Operand) -> str:
    """What to give to `dataflow`."""
    return f"${operand.register}" if operand.register else f"{operand.vaddr:#x} {operand.size}"


def _is_round_trip(restore: Hop, save: Hop) -> bool:
    if not (restore.kind is save.kind is HopKind.COPIED and restore.source and save.source):
        return False
    in_memory = restore.source.register is None and restore.target.register is not None
    return in_memory and (restore.target.register, restore.cpu) == (save.source.register, save.cpu)


def _repeated_round_trips(hops: Sequence[Hop]) -> dict[int, int]:
    """A register is saved and restored by each call and interrupt. One in a row is enough to show.

    It gives the index of each hop to leave out, and for the first of a row, the number of trips.
    """
    chains = defaultdict(list)
    for index, hop in enumerate(hops):
        chains[hop.offsets].append(index)
    left_out: dict[int, int] = {}
    for chain in chains.values():
        at = 0
        while at < len(chain):
            end = at
            while end + 1 < len(chain) and _is_round_trip(hops[chain[end]], hops[chain[end + 1]]):
                end += 2
            if end - at > 4:
                left_out |= dict.fromkeys(chain[at + 2 : end], 0) | {
                    chain[at + 2]: (end - at) // 2 - 1
                }
            at = max(end, at + 1)
    return left_out


def _rows(hops: Sequence[Hop], names_cpus: bool) -> Iterator[list[str]]:
    left_out = _repeated_round_trips(hops)
    is_split = len({hop.offsets for hop in hops}) > 1
    for index, hop in enumerate(hops):
        offsets = _offsets(hop.offsets) * is_split
        if trips := left_out.get(index):
            note = f"(saved and restored {trips} more times)"
            yield ["...", "", offsets, _name(hop.target), "", note, "", ""]
        elif index not in left_out:
            how = hop.kind is not HopKind.COPIED
            source = _name(hop.source) + f", {hop.kind}" * how if hop.source else hop.kind
            where = hop.location
            code = ["", "", ""]
            if hop.kind is not HopKind.INITIAL:
                code = [hop.instruction, where.name or hex(where.address), str(where.line or "")]
            cpu = str(hop.cpu) * names_cpus
            yield [str(hop.time), cpu, offsets, _name(hop.target), source, *code]


def _origin(hop: Hop, subject: str) -> Iterator[str]:
    how = _ORIGINS[hop.kind].format(hop.device_address)
    if hop.kind is HopKind.COMPUTED and not hop.inputs:
        how = "made with no inputs"
    elif hop.kind is HopKind.INITIAL:
        yield f"{subject} {how}."
        return
    yield f"{subject} {how} at time {hop.time}{', from:' if hop.inputs else '.'}"
    for one in hop.inputs:
        hint = f"  (seek {one.time}, then dataflow {_typed(one)})" if one._cells else ""
        yield f"    {_with_value(one)}{hint}"


def _subject(hop: Hop, is_whole: bool) -> str:
    offsets, value = hop.offsets, hop.target.value
    shown = f" ({value:#x})" if hop.target.size <= _LONGEST_SHOWN_VALUE else ""
    if is_whole:
        return f"The value{shown} was"
    plural = len(offsets) > 1
    return f"Byte{'s' * plural} {_offsets(offsets)}{shown} {'were' if plural else 'was'}"


def _unfinished(hops: Sequence[Hop]) -> str:
    """The last hop whose source was not followed to its end."""
    ended = {offset for hop in hops if not hop.source for offset in hop.offsets}
    for hop in reversed(hops):
        if hop.source and not ended.issuperset(hop.offsets):
            return f" To go on: seek {hop.source.time}, then dataflow {_typed(hop.source)}"
    return ""


def listing(hops: Sequence[Hop], names_cpus: bool, is_cut: bool) -> str:
    header = "time", "CPU", "bytes", "to", "from", "instruction", "function", "line"
    lines = [table(header, list(_rows(hops, names_cpus)))]
    ends = sorted((hop for hop in hops if not hop.source), key=lambda hop: hop.offsets)
    for hop in ends[:_MOST_ORIGINS]:
        lines += _origin(hop, _subject(hop, hop.offsets == hops[0].offsets and len(ends) == 1))
    if ends[_MOST_ORIGINS:]:
        lines.append(f"The table has the origins of {len(ends) - _MOST_ORIGINS} more parts.")
    if is_cut:
        lines.append(f"These are only the latest {len(hops)} hops.{_unfinished(hops)}")
    return "\n".join(lines)

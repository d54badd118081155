"""`dataflow`: where a value came from."""

from ...listings.dataflow import listing
from ...text.notation import parse_address, parse_size
from .table import Session, command

# A few seconds' worth. A register that every call saves can make far more.
_MOST_HOPS = 1000


@command("dataflow", "ADDR [SIZE]", "init_task.tasks.next")
def _dataflow(session: Session, place: str, size: str = "") -> str:
    """Show where the value of a variable, of a register, or at an address came from.

    It follows the value backwards through every copy, to the instruction that computed it or the
    device that supplied it. It lists that instruction's inputs, so that you can go on from one of
    them, as in `dataflow $rax`. The machine does not move.
    """
    start = place if place.startswith("$") else parse_address(place)
    hops = session.cpu.dataflow(start, parse_size(size) if size else None, _MOST_HOPS + 1)
    return listing(hops[:_MOST_HOPS], session.has_several_cpus, len(hops) > _MOST_HOPS)

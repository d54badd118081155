"""`last`: the last write of some bytes."""

from ...errors import ArgumentError
from ...machine import Cpu
from ...symbols import isolation
from ...text.notation import code_address, parse_address, parse_size
from ...triggers import LARGEST_WATCH
from ...x86.entries import Writer, split_at_pages
from .table import Session, command, since_start


def _frames(cpu: Cpu, vaddr: int, size: int) -> list[tuple[int, int]]:
    if not 1 <= size <= LARGEST_WATCH:
        raise ArgumentError(f"last looks at 1 to {LARGEST_WATCH} bytes, not {size}")
    pieces = []
    for start, length in split_at_pages(vaddr, size):
        pieces.append((isolation.physical_address(cpu, start), length))
    return pieces


@command("last", "ADDR [SIZE]", "init_task.tasks.next")
def _last(session: Session, address: str, size: str = "1") -> str:
    """Go to the last write of a variable, or of the byte at an address.

    A write through another mapping of the frame counts, and so does one by DMA or by the MMU.
    The machine stops just before the write, so running `last` again finds the previous write.
    """
    vaddr, count = parse_address(address), parse_size(size)
    what = f"the {count} bytes at {vaddr:#x}" if count > 1 else f"the byte at {vaddr:#x}"
    write = session.machine.last_write_phys(_frames(session.cpu, vaddr, count))
    if not write:
        raise ArgumentError(f"nothing has written {what} before now{since_start(session)}")
    session.travel(write.time)
    values = f": {write.old:#x} -> {write.new:#x}" if count <= 16 else ""
    pc = session.machine.regs.pc
    where = code_address(pc, session.machine.name_at(pc))
    who = write.by if write.by == Writer.DMA else f"{write.by}{session.on_cpu(write.cpu)}"
    return f"last write at time {write.time} by {who}, RIP {where}\n{what}{values}"

"""What PTE history must say of the page in examples/linux/story.c."""

from backwalk.symbols.table import Symbols

PAGE = 0x200000000
LONGEST_FAULT = 1_000_000
# The second is Linux's until its tick stops being periodic, which a short boot may not see.
WRITER_OF_JIFFIES = r"#0 .*\b(tick_do_update_jiffies64|do_timer) \("


def check_story(recording, program):
    functions = Symbols(program)
    everywhere = recording.pte_history(PAGE)
    own = everywhere[0].cr3
    changes = iter(recording.pte_history(PAGE, cr3=own))

    def next_that(sets="", clears=""):
        wanted = set(sets.split()), set(clears.split())
        return next(c for c in changes if wanted[0] <= c.set and wanted[1] <= c.cleared)

    read = next_that(sets="P")
    written = next_that(sets="RW D")
    aged = next_that(clears="A")
    read_again = next_that(sets="A")
    forked = next_that(clears="RW")
    written_again = next_that(sets="RW")
    unmapped = next_that(clears="P")
    assert "RW" not in read.set
    assert {c.by for c in (read, written, aged, forked, written_again, unmapped)} == {"cpu"}
    assert aged.cr3 != own
    assert read_again.by == "mmu"
    assert functions.name_at(read_again.rip).startswith("read_again+")
    assert unmapped.new == 0
    assert recording.when_cleared(PAGE, "accessed", cr3=own, before=read_again.time) == aged
    assert recording.when_set(PAGE, "D", cr3=own, before=aged.time) == written
    # The fork fills the child's table from the parent's address space, and the child tears it down.
    born, *_, gone = [change for change in everywhere if change.entry != read.entry]
    assert (born.cr3, born.old, gone.new) == (own, 0, 0)

    with recording.replay() as machine:
        for change in everywhere:
            machine.seek(change.time)
            assert (machine.regs.rip, machine.regs.cr3) == (change.rip, change.cr3)
            assert machine.read_phys(change.entry, 8) == change.old.to_bytes(8, "little")
            machine.step()
            assert machine.read_phys(change.entry, 8) == change.new.to_bytes(8, "little")
        for change in (read, written, written_again):
            assert PAGE in _faulting_addresses(recording, machine, change)


def _faulting_addresses(recording, machine, change):
    """CR2 at the change, and where an interrupt may have let another process fault before it."""
    lately = recording.events("interrupt", change.time - LONGEST_FAULT, change.time)
    for time in (change.time, *(event.time for event in lately)):
        machine.seek(time)
        if machine.regs.cr3 == change.cr3:
            yield machine.regs.cr2

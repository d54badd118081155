"""`backwalk demo`: records the kernel in examples/lost-write, and finds its bug."""

import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import click

from ..engine.protocol import StopReason
from ..errors import Error
from ..host.cache import top_folder
from ..host.installed import EXAMPLES
from ..listings import places
from ..listings.changes import history_table, walk_table
from ..machine import Machine
from ..recorder import run
from ..recording import Recording
from ..symbols.table import Symbols
from ..triggers import Trigger
from .output import say

_MACHINE = "-m 32 -nic none -display none -serial null -device isa-debug-exit,iobase=0xf4"
_TIMEOUT_SECONDS = 60


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _show(text: str) -> None:
    click.echo(textwrap.indent(text.rstrip(), "   "))


def _go_back_to(machine: Machine, trigger: Trigger) -> None:
    if machine.run(0, [trigger]).reason is StopReason.LIMIT:
        raise Error("the demo's kernel did not run as far as its bug")


def _investigate(recording: Recording, symbols: Symbols) -> int:
    """Tell the story, and return the address of the balance."""
    machine = recording.replay()

    def word_at(address: int) -> int:
        return int.from_bytes(machine.read(address, 8), "little")

    _heading(
        "2. Run backwards from the end, to the panic and then to the last write of the balance."
    )
    machine.seek(recording.end)
    _go_back_to(machine, Trigger(StopReason.BREAKPOINT, symbols.address_of("panic")))
    balance = word_at(symbols.address_of("balance"))
    _show(f"time {machine.time}: {places.place(machine)}")
    _show(f"  the balance, at {balance:#x}, is {word_at(balance)}")
    _go_back_to(machine, Trigger(StopReason.WRITE, balance, 8))
    written, old = machine.time, word_at(balance)
    _show(f"time {written}: {places.place(machine)}")
    machine.step()
    _show(f"  this store takes it from {old} to {word_at(balance)}, so the deposit did happen")

    _heading("3. Look at the page's entry right after that store. D, the dirty bit, should be set.")
    _show(walk_table(machine.walk(balance)))

    _heading("4. Ask for the entry's history.")
    changes = recording.pte_history(balance)
    _show(history_table(changes, machine))

    cleared = recording.when_cleared(balance, "dirty", before=written)
    dropped = recording.when_cleared(balance, "present")
    if not cleared or not dropped:
        raise Error("the demo's kernel did not run as far as its bug")
    _heading("5. The cause.")
    _show(
        f"At time {cleared.time}, {symbols.name_at(cleared.rip)} "
        "cleared D and did not flush the TLB.\n"
        f"The store at time {written} went through the cached entry, which was still dirty,\n"
        f"so the MMU never set D again. At time {dropped.time}, {symbols.name_at(dropped.rip)} "
        "dropped the page\nas clean, and the write was lost. The fix is an INVLPG after clearing D."
    )
    return balance


def _files(folder: Path) -> str:
    return textwrap.dedent(f"""\
        {folder}
          run.db      the recording
          kernel.elf  the kernel, with its symbols
          kernel.c    its source; a gdb that you start yourself finds it if you start it here
        """)


def _instructions(output: Path, elf: Path, address: int) -> str:
    program = shlex.quote(sys.argv[0]) if sys.argv[0].endswith("backwalk") else "backwalk"
    recording, kernel = shlex.quote(str(output)), shlex.quote(str(elf))
    return textwrap.dedent(f"""\
        {program} pte {recording} {address:#x} --symbols {kernel}
        {program} gdb {recording} {kernel} --at end
        (gdb) break panic
        (gdb) reverse-continue
        (gdb) print *balance
        (gdb) break reclaim
        (gdb) reverse-continue
        (gdb) print *balance
        (gdb) watch -l *balance
        (gdb) reverse-continue
        (gdb) backtrace
        (gdb) pte walk balance
        (gdb) pte when balance dirty
        (gdb) pte history balance
        """)


@click.command()
def demo() -> None:
    """Record a real kernel bug, and find it by going backwards and by PTE history."""
    folder = top_folder().absolute() / "demo"
    output, kernel = folder / "run.db", folder / "kernel.elf"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in ("kernel.elf", "kernel.c", "boot.S"):
            shutil.copyfile(EXAMPLES / "lost-write" / name, folder / name)
    except OSError as error:
        raise Error(f"cannot write {error.filename or folder}: {error.strerror}") from error
    _heading("1. Record a small kernel that pages an account's balance in and out.")
    run.record(
        output,
        ["-kernel", str(kernel), *_MACHINE.split()],
        notify=say,
        timeout=_TIMEOUT_SECONDS,
        force=True,
        stdin=subprocess.DEVNULL,
    )
    symbols = Symbols(kernel)
    with Recording(output, kernel) as recording:
        _show(recording.console().decode())
        address = _investigate(recording, symbols)
    _heading("The files are in:")
    _show(_files(folder))
    _heading("To do the same by hand:")
    _show(_instructions(output, kernel, address))

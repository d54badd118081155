"""`backwalk lab`."""

import signal
import sys
from pathlib import Path

import click

from ..errors import ArgumentError
from ..host.installed import MODULE_SOURCE
from .options import Seconds
from .output import say


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--cpu",
    type=click.Choice(["amd", "intel"]),
    default="amd",
    help="The emulated CPU. amd is several times faster.",
)
@click.option(
    "--share",
    type=Path,
    metavar="DIR",
    help="Show DIR at the same path, and bring its changes back at the end.",
)
@click.option(
    "--timeout",
    type=Seconds(),
    default=1800,
    metavar="SECONDS",
    help="Give up this long after power-on. The default is 1800.",
)
@click.option(
    "--kernel",
    type=click.Choice(["6.1", "6.12", "trixie", "newest"]),
    default="6.1",
    help="Linux on the emulated host: one of Debian 12's, Debian 13's, or its newest backport.",
)
@click.option(
    "--nested-paging/--no-nested-paging",
    default=True,
    help="Whether KVM uses nested paging, which recording needs. By default it does.",
)
@click.option("--no-module", is_flag=True, help="Neither build nor load backwalk.ko.")
@click.option(
    "--module-source", type=Path, metavar="DIR", help="Build backwalk.ko from this folder."
)
@click.option("--console-log", type=Path, metavar="FILE", help="Write the host's console to FILE.")
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def lab(
    cpu: str,
    share: Path | None,
    timeout: float,
    kernel: str,
    nested_paging: bool,
    no_module: bool,
    module_source: Path | None,
    console_log: Path | None,
    command: tuple[str, ...],
) -> int:
    """Run a command on an emulated KVM host that has the module loaded.

    It needs no root and no hardware virtualization. COMMAND finds backwalk, python3 and busybox:

    \b
      backwalk lab --share . -- backwalk record -o run.db --accel kvm -- QEMU_ARGS...
    """
    # Imported here, since every other command would pay for it, and dearly so inside a lab.
    from ..lab import host

    if no_module and module_source:
        raise ArgumentError("--no-module and --module-source exclude each other")
    source = None if no_module else module_source or MODULE_SOURCE
    for number in (signal.SIGTERM, signal.SIGHUP):  # leave no disk images behind
        signal.signal(number, lambda received, _frame: sys.exit(128 + received))
    return host.run(
        host.Host(host.Cpu(cpu), kernel, nested_paging, source),
        command,
        shared=share,
        timeout=timeout,
        console_log=console_log,
        notify=say,
    )

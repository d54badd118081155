"""`backwalk record`."""

import math
import os
from contextlib import closing
from pathlib import Path

import click

from ..errors import ArgumentError
from ..record import recorder
from ..recording import Recording
from ..store import Store
from .output import say

_LONGEST_TIMEOUT = 10**9


class _HintsAtDashes(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given = list(args)
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if "--" in given or error.possibilities:
                raise
            # click names only the first letter of an option such as -kernel.
            typed = [word for word in given if word.startswith(error.option_name)]
            raise click.UsageError(
                f"{(typed or [error.option_name])[0]} is no option of record; put -- before "
                "QEMU's arguments, as in: backwalk record -o run.db -- -kernel bzImage"
            ) from error


@click.command(cls=_HintsAtDashes)
@click.option("-o", "--output", required=True, type=Path, metavar="FILE", help="The file to write.")
@click.option(
    "--accel",
    type=click.Choice(["tcg", "kvm"]),
    help="tcg is software, and kvm needs the module. [default: as in QEMU_ARGS, or tcg]",
)
@click.option("--no-follow", is_flag=True, help="Under KVM, time the events at the first open.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, _LONGEST_TIMEOUT, min_open=True),
    metavar="SECONDS",
    help="End the recording after this long.",
)
@click.option("--from-console", metavar="TEXT", help="Record only from where the guest prints it.")
@click.option("--until-console", metavar="TEXT", help="End a second after the guest prints it.")
@click.option(
    "--keep", metavar="60s|2G", help="Keep only the recent past: that long, or that large."
)
@click.option("--force", is_flag=True, help="Overwrite FILE.")
@click.option(
    "--checkpoint-steps",
    type=click.IntRange(1, 2**62),
    metavar="N",
    help="Also take a checkpoint every N steps.",
)
@click.argument("qemu_args", nargs=-1, metavar="-- QEMU_ARGS...")
def record(
    output: Path,
    accel: str | None,
    no_follow: bool,
    timeout: float | None,
    from_console: str | None,
    until_console: str | None,
    keep: str | None,
    force: bool,
    checkpoint_steps: int | None,
    qemu_args: tuple[str, ...],
) -> int:
    """Run a guest, and record it into one file.

    QEMU_ARGS is the command line that you have for qemu-system-x86_64:

    \b
      backwalk record -o run.db -- -m 256 -kernel bzImage -initrd rd.cpio \\
          -append console=ttyS0 -nographic -no-reboot
    """
    if timeout is not None and math.isnan(timeout):
        raise ArgumentError("--timeout must be a number of seconds")
    status = recorder.record(
        output,
        qemu_args,
        notify=say,
        timeout=timeout,
        force=force,
        checkpoint_steps=checkpoint_steps or 0,
        accel=accel,
        follow=not no_follow,
        from_console=from_console,
        until_console=until_console,
        keep=keep,
    )
    with closing(Store(output)) as store:
        if no_follow and store.untimed:
            say(f"recorded to {output}; its first open will time the events")
            return status
    with Recording(output) as recording:
        info = recording.info()
        if until_console and os.fsencode(until_console) not in recording.console():
            say(f"the recording ended before the guest printed {until_console!r}")
    say(
        f"recorded {info['end'] - info['start']:,} steps in {info['seconds']:.1f} s "
        f"to {output} ({info['file_bytes'] / 1e6:.1f} MB)"
    )
    if info["start"]:
        say(f"the {info['start']:,} steps before those were dropped")
    if info.get("diverged_intervals"):
        say(f"{info['diverged_intervals']} intervals do not replay; `backwalk verify` says why")
    return status

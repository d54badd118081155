"""`backwalk record`."""

from contextlib import closing
from pathlib import Path

import click

from ..analysis.index.beside_recorder import indexing
from ..analysis.info import info_of
from ..recorder import completion, run
from ..recorder.ending import NothingRecordedError, Texts
from ..store import Store
from .options import Count, Seconds
from .output import EXIT_REFUSED, say


class HintsAtDashes(click.Command):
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
                f"{(typed or [error.option_name])[0]} is no option of {self.name}; put -- before "
                f"QEMU's arguments, as in: backwalk {self.name} -o run.db -- -kernel bzImage"
            ) from error


@click.command(cls=HintsAtDashes)
@click.option("-o", "--output", required=True, type=Path, metavar="FILE", help="The file to write.")
@click.option(
    "--accel",
    type=click.Choice(["tcg", "kvm"]),
    help="tcg is software, and kvm needs the module. [default: as in QEMU_ARGS, or tcg]",
)
@click.option(
    "--no-follow",
    is_flag=True,
    help="Under KVM, leave the timing pass until the recording is first opened.",
)
@click.option(
    "--index",
    is_flag=True,
    help="Build the index while the guest runs, on spare processor time, and finish it afterwards.",
)
@click.option(
    "--timeout",
    type=Seconds(),
    metavar="SECONDS",
    help="End the recording after this long.",
)
@click.option("--from-console", metavar="TEXT", help="Start to record when the guest prints TEXT.")
@click.option("--until-console", metavar="TEXT", help="End one second after the guest prints TEXT.")
@click.option(
    "--pass",
    "passes",
    multiple=True,
    metavar="TEXT",
    help="End with status 0 once the guest prints TEXT. If the guest ends first, the status is 1.",
)
@click.option(
    "--fail",
    "fails",
    multiple=True,
    metavar="TEXT",
    help="End with status 1 once the guest prints TEXT; may be repeated. "
    "With --pass or --fail, a timeout gives status 124.",
)
@click.option(
    "--keep", metavar="60s|2G", help="Keep only the recent past, up to this duration or this size."
)
@click.option(
    "--encrypt",
    is_flag=True,
    help="Encrypt FILE with the pass phrase in the file that BACKWALK_KEY_FILE names, or ask.",
)
@click.option("--force", is_flag=True, help="Replace FILE, once the new recording has begun.")
@click.option(
    "--checkpoint-steps",
    type=Count(1, 2**62),
    metavar="N",
    help="Also take a checkpoint every N steps, or under KVM a waypoint.",
)
@click.argument("qemu_args", nargs=-1, metavar="-- QEMU_ARGS...")
def record(
    output: Path,
    accel: str | None,
    no_follow: bool,
    index: bool,
    timeout: float | None,
    from_console: str | None,
    until_console: str | None,
    passes: tuple[str, ...],
    fails: tuple[str, ...],
    keep: str | None,
    encrypt: bool,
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
    try:
        ending = run.record(
            output,
            qemu_args,
            notify=say,
            timeout=timeout,
            force=force,
            checkpoint_steps=checkpoint_steps or 0,
            accel=accel,
            follow=not no_follow,
            texts=Texts(from_console, until_console, passes, fails),
            keep=keep,
            encrypt=encrypt,
            followers=[indexing] * index,
        )
    except NothingRecordedError as error:
        say(str(error))
        return error.status or EXIT_REFUSED
    say(ending.message)
    if index:
        from ..recording import Recording  # which would delay every guest's start

        with Recording(output) as recording:
            recording.build_index()
    _summarize(output, no_follow)
    return ending.status


def _summarize(output: Path, no_follow: bool) -> None:
    with closing(Store(output)) as store:
        if no_follow and store.untimed:
            say(f"recorded to {output}; its first open will time the events")
            return
        completion.catch_up(store)
        info = info_of(store)
    if loss := info.get("loss"):
        say(f"warning: {loss}")
    say(
        f"recorded {info['end'] - info['start']:,} steps in {info['seconds']:.1f} s "
        f"to {output} ({info['file_bytes'] / 1e6:.1f} MB)"
    )
    if info["start"]:
        say(f"the {info['start']:,} steps before those were dropped")
    if info.get("diverged_intervals"):
        say(f"{info['diverged_intervals']} intervals do not replay; `backwalk verify` says why")

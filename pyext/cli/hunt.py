"""`backwalk hunt`."""

import secrets
from pathlib import Path

import click

from ..errors import ArgumentError
from ..hunt import hunting
from ..hunt.runs import Outcome
from ..listings.stalls import stalls_listing
from ..recorder.ending import EXIT_FAILED, Texts
from ..recorder.options import options_of
from ..symbols.elf_files import is_elf
from ..text.progress import counting_bar
from .options import Count, Seconds, opened, symbols_option
from .output import say
from .record import HintsAtDashes


def _symbols_of_kernel(qemu_args: tuple[str, ...]) -> Path | None:
    """The kernel itself if it is an ELF file, or else a vmlinux beside it."""
    for option in options_of(qemu_args):
        if option.name == "kernel":
            kernel = Path(option.value or "")
            return kernel if is_elf(kernel) else next(kernel.parent.glob("vmlinux"), None)
    return None


def _listing(failure: Outcome, output: Path, symbols: Path | None) -> str:
    with opened(output, symbols) as recording, recording.replay() as machine:
        return stalls_listing(failure, machine)


@click.command(cls=HintsAtDashes)
@click.option(
    "-o", "--output", required=True, type=Path, metavar="FILE", help="Where to record a failure."
)
@click.option(
    "--fail",
    "fails",
    multiple=True,
    metavar="TEXT",
    help="A run has failed once the guest prints TEXT; may be repeated.",
)
@click.option(
    "--pass",
    "passes",
    multiple=True,
    required=True,
    metavar="TEXT",
    help="A run has passed once the guest prints TEXT. If it ends or hangs first, it has failed.",
)
@click.option(
    "--from-console",
    metavar="TEXT",
    help="Every run starts where the guest has printed TEXT. [default: at power-on]",
)
@click.option(
    "--seed", type=Count(0, 2**64 - 1), metavar="N", help="Repeat a hunt. [default: a new one]"
)
@click.option("--runs", type=Count(1), metavar="N", help="Give up after N runs.")
@click.option("--timeout", type=Seconds(), metavar="SECONDS", help="Give up after this long.")
@click.option(
    "--steps",
    type=Count(1, 2**62),
    metavar="N",
    help="A run has hung after N steps. [default: 20 times the first run's, at least 200 million]",
)
@click.option(
    "-j", "--jobs", type=Count(1), metavar="N", help="How many runs at once. [default: all cores]"
)
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@click.option("--force", is_flag=True, help="Replace FILE if a run fails.")
@click.option("--encrypt", is_flag=True, help="Encrypt FILE, as `record --encrypt` does.")
@symbols_option
@click.argument("qemu_args", nargs=-1, metavar="-- QEMU_ARGS...")
def hunt(
    output: Path,
    fails: tuple[str, ...],
    passes: tuple[str, ...],
    from_console: str | None,
    seed: int | None,
    runs: int | None,
    timeout: float | None,
    steps: int | None,
    jobs: int | None,
    scheduler: str | None,
    force: bool,
    encrypt: bool,
    symbols: Path | None,
    qemu_args: tuple[str, ...],
) -> int:
    """Run a test under many schedules until a race makes it fail, and record that run.

    The exit status is 1 if a run has failed, and 0 if none has.

    \b
      backwalk hunt -o bug.db --from-console 'test starts' --pass 'test passed' --fail BUG \\
          -- -smp 2 -kernel bzImage -initrd rd.cpio -append console=ttyS0 -nographic
    """
    if symbols and not symbols.is_file():
        raise click.UsageError(f"the symbol file {symbols} does not exist, or is not a file")
    texts = Texts(from_console, None, passes, fails)
    seed = secrets.randbelow(10**6) if seed is None else seed
    settings = hunting.Settings(
        output, qemu_args, texts, seed, runs, timeout, steps, jobs, scheduler, force, encrypt
    )
    failure = hunting.hunt(settings, say, counting_bar)
    if not failure:
        say("no run failed, so no file is written")
        return 0
    say(f"recorded the failure to {output}")
    try:
        print(_listing(failure, output, symbols or _symbols_of_kernel(qemu_args)))
    except ArgumentError as error:
        say(f"the stalls are listed without symbols: {error}")
        print(_listing(failure, output, None))
    return EXIT_FAILED

"""The progress bar of long work."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

ProgressBar = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
CountingBar = Callable[[str, int | None], AbstractContextManager[Callable[[int], None]]]

# How often a log gets a line about work that may go on for hours.
_LOG_SECONDS = 60


@contextmanager
def no_progress_bar(_description: str, _total: int) -> Iterator[Callable[[int], None]]:
    yield lambda _amount: None


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar while standard error is a terminal, and yield the function that advances it."""
    if not sys.stderr.isatty():
        yield lambda _amount: None
        return
    # Importing rich takes longer than most commands do.
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total)
        yield lambda amount: bar.advance(task, amount)


@contextmanager
def counting_bar(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """For work that may have no end. It shows the count so far, in a log once a minute."""
    count, logged = 0, time.monotonic()

    def log(amount: int) -> None:
        nonlocal count, logged
        count += amount
        if time.monotonic() >= logged + _LOG_SECONDS:
            logged = time.monotonic()
            print(f"backwalk: {description}: {count:,} so far", file=sys.stderr)

    if not sys.stderr.isatty():
        yield log
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    with Progress(
        *("{task.description}", BarColumn(), "{task.fields[count]}", TimeElapsedColumn()),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(description, total=total, count="")

        def show(amount: int) -> None:
            nonlocal count
            count += amount
            bar.update(task, completed=count, count=f"{count:,}")

        yield show

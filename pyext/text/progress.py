"""The progress bar of long work."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

ProgressBar = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]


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

"""The `backwalk` command. Results go to standard output, and all else to standard error."""

import os
import sys
import warnings
from typing import NoReturn

import click

from ..encryption import keyring
from ..errors import Error, LabError
from .calls import calls
from .console import console
from .core import core
from .debugging import gdb, lldb, serve
from .demo import demo
from .disk import disk
from .doctor import doctor
from .drgn import drgn
from .events import events
from .hunt import hunt
from .index import index
from .info import info
from .install_module import install_module
from .lab import lab
from .memory import diff, mappings, ps, space, working_set
from .output import EXIT_INTERRUPTED, EXIT_REFUSED, quote, say
from .pte import pte
from .races import races
from .record import record
from .salvage import salvage
from .screen import screen
from .shell import shell
from .stale import stale
from .timeline import timeline
from .trace import trace
from .trim import trim
from .verify import verify


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        """click itself would make a closed pipe a failure."""
        try:
            status = super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:
            os._exit(0)  # the reader has seen enough, and a flush at exit would fail again
        return status


@click.group(
    cls=_Commands,
    commands=[
        *(demo, record, info, verify, salvage, trim, events, index, serve, gdb, lldb, lab, doctor),
        *(pte, stale, ps, mappings, working_set, space, diff, timeline, drgn, shell, trace),
        *(calls, hunt, races, console, screen, core, disk, install_module),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="backwalk")
def backwalk() -> None:
    """Record an x86 machine, debug it backwards, and ask when a page-table bit was set."""


def main() -> NoReturn:
    warnings.showwarning = lambda message, *_where, **_named: say(f"warning: {message}")
    keyring.serve_one_command()
    try:
        status = backwalk.main(prog_name="backwalk", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = EXIT_REFUSED
    except click.ClickException as error:
        say(error.format_message())
        status = EXIT_REFUSED
    except Error as error:
        say(str(error))
        if isinstance(error, LabError):
            quote(error.log)
        status = EXIT_REFUSED
    except (click.Abort, KeyboardInterrupt):
        status = EXIT_INTERRUPTED
    sys.exit(status)

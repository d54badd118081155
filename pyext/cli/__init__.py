"""The `backwalk` command. Results go to standard output, and all else to standard error."""

import os
import sys
import warnings
from collections import UserDict
from importlib import import_module
from typing import Any, NoReturn

import click

from ..encryption import keyring
from ..errors import Error, LabError
from .output import EXIT_INTERRUPTED, EXIT_REFUSED, quote, say

# Each has a module of its own name.
_COMMANDS = """
    calls console core demo disk doctor drgn events hunt index info install-module lab pte races
    record salvage screen shell stale timeline trace trim verify
""".split()
_SHARED_MODULES = {
    **dict.fromkeys(["gdb", "lldb", "serve"], "debugging"),
    **dict.fromkeys(["diff", "mappings", "ps", "space", "working-set"], "memory"),
}


class _Imported(UserDict[str, Any]):
    """Maps a command's name to its module's, and imports only the command that is asked for."""

    def __getitem__(self, name: str) -> Any:
        module = import_module(f".{self.data[name]}".replace("-", "_"), __name__)
        return getattr(module, name.replace("-", "_"))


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
    commands=_Imported({name: name for name in _COMMANDS} | _SHARED_MODULES),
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

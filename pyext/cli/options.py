"""The arguments and options that several commands share."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ..errors import ArgumentError
from ..text.notation import parse_address, parse_count, parse_time

# Every command imports this file, and some need nothing of symbols, which are slow to import.
if TYPE_CHECKING:
    from ..recording import Recording

_Command = TypeVar("_Command", bound=Callable[..., object])
_SYMBOLS = "backwalk.symbols"
_MODULES = "backwalk.modules"
_SYSROOT = "backwalk.sysroot"
_PROGRAM = "backwalk.program"
_LONGEST_TIMEOUT = 10**9


class Count(click.IntRange):
    """A number in a range, which may be written as 1,000 or 4K."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            number = parse_count(value) if isinstance(value, str) else value
        except ArgumentError as error:
            self.fail(str(error), param, ctx)
        return int(super().convert(number, param, ctx))


class Seconds(click.FloatRange):
    """A timeout, which may be written as 0.5 or 3,600."""

    def __init__(self) -> None:
        super().__init__(0, _LONGEST_TIMEOUT, min_open=True)

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        if isinstance(value, str):
            value = re.sub(r"(?<=[0-9]),(?=[0-9]{3}\b)", "", value)
        seconds = float(super().convert(value, param, ctx))
        if math.isnan(seconds):
            self.fail("it must be a number of seconds", param, ctx)
        return seconds


recording_argument = click.argument("path", metavar="RECORDING")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
at_option = click.option(
    "--at",
    metavar="TIME|start|end",
    help="The time to go to first. [default: start, or end if that moves]",
)
follow_option = click.option(
    "--follow", is_flag=True, help="Keep working beside a running recorder, until it ends."
)
jobs_option = click.option(
    "-j",
    "--jobs",
    type=Count(1),
    metavar="N",
    help="How many replays to run at once. [default: all cores]",
)
cpus_option = click.option(
    "--cpu", "cpus", type=int, multiple=True, metavar="N", help="Only this CPU; may be repeated."
)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Replay on this Dask cluster, such as tcp://HOST:8786."
)


def _keep_modules(context: click.Context, _one: click.Parameter, folders: Sequence[Path]) -> None:
    context.meta[_MODULES] = folders


modules_option = click.option(
    "--modules",
    type=Path,
    multiple=True,
    metavar="DIR",
    expose_value=False,
    callback=_keep_modules,
    help="Look for Linux's .ko files and for EFI programs here; may be repeated.",
)


def _keep_sysroot(context: click.Context, _one: click.Parameter, folder: Path | None) -> None:
    context.meta[_SYSROOT] = folder


sysroot_option = click.option(
    "--sysroot",
    type=Path,
    metavar="DIR",
    expose_value=False,
    callback=_keep_sysroot,
    help="Take the guest's programs and libraries from this folder; an initrd's need none.",
)


def opened(path: str | Path, symbol_file: str | Path | None) -> "Recording":
    """With --modules and --sysroot, which every command has that takes a symbol file."""
    from ..recording import Recording

    given = click.get_current_context().meta
    return Recording(
        path, symbol_file, given.get(_MODULES, ()), given.get(_SYSROOT), given.get(_PROGRAM)
    )


def symbols_option(command: _Command) -> _Command:
    option = click.option(
        "--symbols", type=Path, metavar="FILE", help="The kernel's ELF file, such as vmlinux."
    )
    return option(modules_option(sysroot_option(command)))


def symbols_either_way(name: str) -> Callable[[_Command], _Command]:
    """The symbol file as the last argument or as --symbols, in the parameter `name`."""

    def keep(context: click.Context, _option: click.Parameter, path: Path | None) -> None:
        context.meta[_SYMBOLS] = path

    def either(context: click.Context, _one: click.Parameter, path: Path | None) -> Path | None:
        from ..linux.user.programs import is_user_program

        named: Path | None = context.meta.get(_SYMBOLS)
        if path and named and is_user_program(path) != is_user_program(named):
            context.meta[_PROGRAM], kernel = sorted(
                [path, named], key=is_user_program, reverse=True
            )
            return kernel
        if path and named:
            raise click.UsageError(f"{path} is one argument too many, beside --symbols {named}")
        return path or named

    argument = click.argument(
        name, metavar="[SYMBOL_FILE]", required=False, type=Path, callback=either
    )
    option = click.option(
        "--symbols",
        "named_symbols",
        type=Path,
        metavar="FILE",
        is_eager=True,
        expose_value=False,
        callback=keep,
        help="The kernel's ELF file, such as vmlinux; the same as SYMBOL_FILE.",
    )
    return lambda command: argument(option(modules_option(sysroot_option(command))))


symbols_argument = symbols_either_way("symbol_file")


def check_is_no_file(text: str) -> str:
    """For an address, in whose place people put the symbol file."""
    with suppress(OSError):
        if Path(text).is_file():
            with Path(text).open("rb") as file:
                if file.read(4) == b"\x7fELF":
                    raise click.UsageError(f"{text} is not an address; give it as --symbols {text}")
    return text


def address_in(text: str, recording: "Recording") -> int:
    """Hex, or else a symbol."""
    try:
        return parse_address(text)
    except ArgumentError as error:
        if not re.fullmatch(r"[A-Za-z_][\w.]*", text):
            raise
        if not recording.symbols:
            raise ArgumentError(f"{error}, and a name needs --symbols FILE") from None
    with recording.replay() as machine:
        machine.seek(recording.end)
        return machine.symbol(text).address


def starting_time(at: str | None, recording: "Recording") -> int:
    """A flight recorder would drop its start at once."""
    return parse_time(at or ("end" if recording.is_dropping else "start"), recording)


def _pid(text: str) -> int | str:
    return int(text) if text.strip().isdecimal() and len(text) < 20 else text


def space_options(default: str, positional: bool = True) -> Callable[[_Command], _Command]:
    """--cr3, --pid and --symbols. If `positional`, the last argument may be the symbol file."""
    symbols = symbols_either_way("symbols") if positional else symbols_option
    cr3 = click.option(
        "--cr3",
        callback=lambda _context, _option, text: None if text is None else parse_address(text),
        metavar="X",
        help=f"Look at the address space with this CR3. [default: {default}]",
    )
    pid = click.option(
        "--pid",
        callback=lambda _context, _option, text: None if text is None else _pid(text),
        metavar="PID|NAME",
        help="Look at this Linux process.",
    )
    return lambda command: cr3(pid(symbols(command)))

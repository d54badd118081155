"""`backwalk serve`, `backwalk gdb` and `backwalk lldb`."""

import re
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from ..debugger import launch
from ..debugger.commands import Session
from ..debugger.gdb.command_line import GDB_SCRIPT, gdb_launch
from ..debugger.lldb.command_line import lldb_launch
from ..errors import ArgumentError
from ..gdbstub import long_commands, server
from ..gdbstub.description import architecture_of
from ..gdbstub.wire import Wire
from .options import (
    at_option,
    opened,
    recording_argument,
    symbols_argument,
    symbols_either_way,
)
from .output import say
from .starting import go_to_start, pid_option

_DEBUGGER_ARGUMENTS = "backwalk.debugger_arguments"


@contextmanager
def _session(
    path: str, symbol_file: Path | None, at: str | None, pid: str | None
) -> Iterator[Session]:
    with opened(path, symbol_file) as recording:
        session = Session(recording, recording.replay())
        go_to_start(session, at, pid)
        # Few who debug a program ask about page tables.
        if not session.process:
            recording.index_in_background()
        yield session


def _host_and_port(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:(.*):)?([0-9]{1,5})", text.strip())
    if not match or int(match[2]) > 65535:
        raise ArgumentError(f"--listen takes HOST:PORT, such as 127.0.0.1:1234, not {text!r}")
    return (match[1] or "127.0.0.1").strip("[]"), int(match[2])


@click.command()
@recording_argument
@click.option("--listen", metavar="HOST:PORT", help="[default: 127.0.0.1:1234]")
@click.option("--stdio", is_flag=True, help="Serve one debugger on standard input and output.")
@at_option
@pid_option
@symbols_either_way("symbols")
def serve(
    path: str,
    listen: str | None,
    stdio: bool,
    at: str | None,
    pid: str | None,
    symbols: Path | None,
) -> None:
    """Serve a recording to any debugger that speaks GDB's remote protocol."""
    if stdio and listen is not None:
        raise click.UsageError("give either --listen or --stdio")
    with _session(path, symbols, at, pid) as session:
        stub = server.Stub(session, architecture_of(session), say)
        if stdio:
            # gdb passes Ctrl-C on as a byte.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            stub.serve_one(Wire(sys.stdin.fileno(), sys.stdout.fileno()))
            return
        with server.listen(*_host_and_port(listen or "1234")) as listener:
            host, port = listener.getsockname()[:2]
            if warning := server.exposure(host):
                say(warning)
            endpoint = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            with suppress(KeyboardInterrupt):
                say(f"listening on {endpoint}; connect with `target remote {endpoint}`")
                stub.serve(listener)


def _serve_to(
    started: launch.Launch, stub: server.Stub, listener: socket.socket, folder: launch.PrivateFolder
) -> int:
    """Run a debugger, serve it until it ends, and return its exit status."""
    # Ctrl-C is the debugger's, except in a monitor command, which no debugger can interrupt.
    signal.signal(signal.SIGINT, long_commands.cancel)
    with subprocess.Popen(
        started.command, env=started.environment, pass_fds=[folder.descriptor]
    ) as debugger:
        # The debugger's end is ours too, and the private folder is then removed.
        for number in (signal.SIGHUP, signal.SIGTERM):
            signal.signal(number, lambda number, _frame: debugger.send_signal(number))

        def close_after_it() -> None:
            debugger.wait()
            listener.shutdown(socket.SHUT_RDWR)

        threading.Thread(target=close_after_it, daemon=True).start()
        stub.serve(listener)
    return debugger.returncode if debugger.returncode >= 0 else 128 - debugger.returncode


def _debug(
    path: str,
    symbol_file: Path | None,
    at: str | None,
    pid: str | None,
    prepare: Callable[[launch.PrivateFolder, server.Stub], launch.Launch],
) -> int:
    """The stub's socket is in a private folder, so no other user can reach it."""
    with (
        _session(path, symbol_file, at, pid) as session,
        launch.private_folder() as folder,
        socket.create_server(str(folder.socket), family=socket.AF_UNIX) as listener,
    ):
        stub = server.Stub(session, architecture_of(session), say)
        session.may_write_files = True
        started = prepare(folder, stub)
        started.command.extend(click.get_current_context().meta[_DEBUGGER_ARGUMENTS])
        return _serve_to(started, stub, listener, folder)


class _KeepsDebuggerArguments(click.Command):
    """Sets aside what follows `--`, which click would take for the optional symbol file."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta[_DEBUGGER_ARGUMENTS] = args[split + 1 :]
        try:
            return super().parse_args(ctx, args[:split])
        except click.NoSuchOption as error:
            raise click.UsageError(
                f"{error.format_message()} {self.name}'s own options go after --"
            ) from None

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), f"[-- {str(self.name).upper()}_ARGS...]"]


def _print_script(context: click.Context, _option: click.Parameter, wanted: bool) -> None:
    if wanted:
        print(GDB_SCRIPT)
        context.exit()


@click.command(cls=_KeepsDebuggerArguments)
@recording_argument
@symbols_argument
@at_option
@pid_option
@click.option(
    "--script",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_script,
    help="Print the path of the script that adds the commands to a gdb of your own.",
)
def gdb(path: str, symbol_file: Path | None, at: str | None, pid: str | None) -> int:
    """Debug a recording in gdb, with commands such as seek, last, console and pte."""
    return _debug(
        path,
        symbol_file,
        at,
        pid,
        lambda folder, stub: gdb_launch(
            folder, stub.session.symbols, stub.architecture, bool(stub.session.process)
        ),
    )


@click.command(cls=_KeepsDebuggerArguments)
@recording_argument
@symbols_argument
@at_option
@pid_option
def lldb(path: str, symbol_file: Path | None, at: str | None, pid: str | None) -> int:
    """Debug a recording in lldb, with reverse execution and the commands that gdb gets.

    BACKWALK_LLDB names the program, if it is not lldb or the newest lldb-N.
    """
    return _debug(
        path, symbol_file, at, pid, lambda folder, stub: lldb_launch(folder, stub.session.symbols)
    )

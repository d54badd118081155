"""`backwalk-qemu`. Its arguments are all QEMU's, so its own settings come from the environment."""

import os
import re
import shlex
import signal
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NoReturn

import click

from ..analysis.index.beside_recorder import indexing
from ..encryption import keyring
from ..errors import ArgumentError, Error
from ..recorder import arguments, run
from ..recorder.advice import advice_for
from ..recorder.daemon import Daemon
from ..recorder.ending import BY_THE_GUEST, Ending, NothingRecordedError, Texts
from ..recorder.options import Option, options_of
from ..recorder.run_control import SOCKET_SETTING
from ..recorder.takeover import Takeover
from ..standin import debugger_port, outputs, probes, process
from ..standin.stub_process import StubProcess
from ..store import SIDE_FILES, Store
from .output import EXIT_REFUSED, say
from .record import record

_OPTIONS_SETTING = "BACKWALK_OPTIONS"
_ABOUT_KVM = re.compile(r"KVM|BACKWALK_|backwalk doctor")


def _program(name: str) -> str:
    """The one that a link of this name stands in for."""
    if name.startswith("qemu-system-") or arguments.PROGRAM.fullmatch(name):
        return name
    return "qemu-system-i386" if name.endswith("i386") else "qemu-system-x86_64"


def _warn(message: str) -> None:
    """Some test harnesses take any line on QEMU's standard error for a failure, but a warning."""
    is_plain = sys.stderr.isatty() or message.startswith("warning: ")
    say(message if is_plain else f"warning: {message}")


def _record_settings(has_debugger: bool) -> dict[str, Any]:
    """The arguments of `run.record`, from options as `backwalk record` has them."""
    try:
        words = shlex.split(os.environ.get(_OPTIONS_SETTING, ""))
        given = record.make_context("record", ["-o", "", *words]).params
    except (ValueError, click.ClickException) as error:
        cause = error.format_message() if isinstance(error, click.ClickException) else error
        raise ArgumentError(f"in {_OPTIONS_SETTING}: {cause}") from error
    if given.pop("output") != Path() or given.pop("force") or given.pop("qemu_args"):
        raise ArgumentError(f"{_OPTIONS_SETTING} takes record's options, but no -o or --force")
    if has_debugger and (given["keep"] or given["from_console"]):
        raise ArgumentError("a debugger is served from time 0: leave out --keep and --from-console")
    texts = Texts(*map(given.pop, ("from_console", "until_console", "passes", "fails")))
    follow, steps = not given.pop("no_follow"), given.pop("checkpoint_steps") or 0
    given["followers"] = [indexing] * given.pop("index")
    return given | {"texts": texts, "follow": follow, "checkpoint_steps": steps}


def _is_32_bit_kernel(option: Option) -> bool:
    if option.name != "kernel":
        return False
    with Path(option.value or "").open("rb") as file:
        return file.read(5) == b"\x7fELF\x01"


class _Run:
    """One recorded run of the machine."""

    def __init__(self, command: list[str], options: list[Option]) -> None:
        self._command = command
        self._descriptors = process.inherited_descriptors()
        self._address, rest = debugger_port.split_off(options)
        self._pid_files = [Path(one.value or "") for one in rest if one.name == "pidfile"]
        self._options = [one for one in rest if one.name != "pidfile"]
        self._settings = _record_settings(self._address is not None)
        self._notices: list[str] = []
        self._stub: StubProcess | None = None
        self._has_started = self._is_signalled = False
        accel = self._settings.pop("accel")
        if obstacle := self._obstacle_to_kvm(accel):
            self._fall_back(obstacle)
        else:
            self._plan(accel or "kvm" * arguments.asks_for_kvm(command[0], self._options) or "tcg")

    def _obstacle_to_kvm(self, accel: str | None) -> str | None:
        if accel != "kvm" and not arguments.asks_for_kvm(self._command[0], self._options):
            return None
        if accel == "tcg":
            return f"{_OPTIONS_SETTING} says so"
        if self._address is not None:
            return "a debugger cannot steer a guest under KVM"
        if not arguments.may_use_kvm():
            return "this host is not set up to record under KVM (see `backwalk doctor`)"
        return None

    def _plan(self, accel: str) -> None:
        options = arguments.without_accelerators(self._options)
        words = [word for option in options for word in option.words()]
        self._planned = arguments.plan([self._command[0], *words], accel, needs_guest=False)

    def _fall_back(self, obstacle: str) -> None:
        self._plan("tcg")
        self._notices.append(f"warning: recording in software and not under KVM, since {obstacle}")

    def _on_signal(self, _number: int, _frame: object) -> None:
        """The recorder has its own handler. Afterwards, nothing may cut the file's ending short."""
        self._is_signalled = True
        if self._stub:
            self._stub.ask_to_end()
        if not self._has_started:
            raise SystemExit

    def _on_start(self) -> None:
        self._has_started = True
        self._claim.release()
        for descriptor in self._descriptors:
            os.close(descriptor)
        for notice in [f"this run is recorded to {self._claim.path}", *self._notices]:
            _warn(notice)

    def _serve_debugger(self, address: debugger_port.Address, stack: ExitStack) -> dict[str, str]:
        listener = stack.enter_context(debugger_port.listening(address))
        self._notices += debugger_port.notices(listener)
        if not self._command[0].endswith("i386") and any(map(_is_32_bit_kernel, self._options)):
            self._notices.append("for a 32-bit kernel, gdb needs backwalk-qemu-i386")
        not_its_own = [*self._descriptors, *[2] * self._planned.daemonizes]
        self._stub = StubProcess(listener, self._claim.path, _warn, not_its_own)
        stack.callback(self._stub.end)
        self._descriptors.append(self._stub.engines_end)
        return {SOCKET_SETTING: str(self._stub.engines_end)}

    def _record(self, daemon: Daemon | None, environment: dict[str, str]) -> Ending:
        takeover = Takeover(
            self._planned,
            self._key,
            daemon,
            self._descriptors,
            os.environ | environment,
            self._on_start,
        )
        try:
            return run.record(
                self._claim.path, self._command, notify=_warn, takeover=takeover, **self._settings
            )
        except run.StartError as error:
            if self._planned.accel != "kvm" or not _ABOUT_KVM.search(error.cause):
                raise
        self._fall_back("KVM has failed")
        return self._record(daemon, environment)

    def run(self) -> int:
        # A daemon has no terminal to ask on, and the stub's process needs the key too.
        self._key = keyring.new_key("the recording") if self._settings.pop("encrypt") else None
        daemon = Daemon() if self._planned.daemonizes else None
        for number in run.ENDING_SIGNALS:
            signal.signal(number, self._on_signal)
        with ExitStack() as stack:
            for path in self._pid_files[-1:]:
                stack.enter_context(process.pid_file(path))
            self._claim = outputs.Claim(self._options)
            stack.callback(self._claim.release)
            environment = self._serve_debugger(self._address, stack) if self._address else {}
            ending = self._record(daemon, environment)
            if self._stub and ending.by in BY_THE_GUEST and not self._is_signalled:
                self._stub.await_debugger()
            if self._stub:
                self._stub.end()
            _conclude(self._claim.path, ending)
        return ending.status


def _conclude(output: Path, ending: Ending) -> None:
    """Opening the file takes in the -wal that a debugger kept open.

    A tool may have started the machine only to ask it something, and never have run it.
    """
    with closing(Store(output)) as store:
        is_empty = not store.end and not store.untimed
    if is_empty:
        for suffix in ("", *SIDE_FILES):
            Path(f"{output}{suffix}").unlink(missing_ok=True)
        _warn(f"the guest never ran, so {output} is not kept")
    elif sys.stderr.isatty():
        say(f"{ending.message}; debug it with `backwalk gdb {shlex.quote(str(output))}`")


def _stand_in(name: str, words: list[str]) -> int:
    program, options = _program(name), list(options_of(words))
    if arguments.PROGRAM.fullmatch(program) and probes.is_probe(options):
        probes.answer(program, options)
    try:
        return _Run([program, *words], options).run()
    except NothingRecordedError as error:
        _warn(str(error))
        return error.status
    except run.StartError as error:
        if advice := advice_for(error.cause):
            say(advice)
        if error.status <= 0:
            say(str(error))
        return error.status if error.status > 0 else EXIT_REFUSED


def main() -> NoReturn:
    keyring.serve_one_command()
    try:
        status = _stand_in(Path(sys.argv[0]).name, sys.argv[1:])
    except Error as error:
        say(str(error))
        status = EXIT_REFUSED
    for number in run.ENDING_SIGNALS:  # Python's own exit would bring the default action back
        signal.signal(number, signal.SIG_IGN)
    sys.exit(status)

"""The command lines with which tools ask what QEMU can do. None of them is recorded."""

import os
import signal
from typing import NoReturn

from ..host.installed import ENGINE, FIRMWARE
from ..recorder import arguments, refusals
from ..recorder.options import Option

_HELP = ("help", "?")
# The options whose values QEMU searches for a request for help.
_WITH_HELP = frozenset(
    "accel action audio audiodev boot chardev cpu d device display drive machine name net netdev "
    "nic object smp tpmdev trace usbdevice vga vnc watchdog-action".split()
)
# With this variable, the engine tells QMP's clients that it has KVM.
_CLAIMS_KVM = "BACKWALK_CLAIM_KVM"


def _asks_for_help(option: Option) -> bool:
    return option.name in _WITH_HELP and any(
        item in _HELP or (item.partition("=")[::2] in [("model", "help"), ("format", "help")])
        for item in option.items()
    )


def is_probe(options: list[Option]) -> bool:
    return refusals.board(options) == "none" or any(
        option.name in ("h", "help", "version") or _asks_for_help(option) for option in options
    )


def answer(program: str, options: list[Option]) -> NoReturn:
    """The engine takes this process's place, as a plain emulator.

    A line that asks for KVM is recorded on any host, so KVM counts as present.
    """
    if any(option.name == "accel" and _asks_for_help(option) for option in options):
        print("Accelerators supported in QEMU binary:\ntcg\nkvm")
        raise SystemExit
    environment = dict(os.environ)
    if refusals.board(options) == "none" and arguments.asks_for_kvm(program, options):
        environment[_CLAIMS_KVM] = "1"
    kept = arguments.without_accelerators(options)
    words = [word for option in kept if option.name not in ("s", "gdb") for word in option.words()]
    if refusals.board(options) != "none":  # some lists need a board, and its vAPIC has no ROM here
        words += ["-global", "apic-common.vapic=off"]
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execve(ENGINE, [program, *words, "-L", str(FIRMWARE)], environment)

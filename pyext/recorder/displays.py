"""QEMU's options for seeing the guest while it is recorded: a window, VNC or curses."""

import os
from collections.abc import Iterator, Sequence

from .options import Option

_WINDOWS = ("sdl", "gtk", "cocoa")
# The other settings only change how GTK's window looks, or how it is drawn.
_WINDOW_SETTINGS = ("full-screen", "grab-mod", "show-cursor", "window-close")
_OUTLETS = {"nographic", "serial", "monitor", "qmp", "chardev", "debugcon", "display", "vnc"}
OTHER_DISPLAY = "use -display sdl for a window, -vnc :0, -display curses or -nographic"


def _kind(display: Option) -> str:
    return next(iter(display.items()), "").partition("=")[0]


def objection(display: Option) -> str | None:
    known = (*_WINDOWS, "curses", "vnc", "none", "default")
    return None if _kind(display) in known else OTHER_DISPLAY


def adapted(option: Option) -> Option:
    """The engine has one kind of window, which stands in for the others."""
    if option.name != "display" or _kind(option) not in _WINDOWS:
        return option
    kept = [item for item in option.items() if item.partition("=")[0] in _WINDOW_SETTINGS]
    return Option("display", ",".join(["sdl", *kept]))


def notices(options: Sequence[Option]) -> Iterator[str]:
    has_display = {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if not has_display and not any(option.name in _OUTLETS for option in options):
        yield (
            "there is no window, since DISPLAY is not set; -nographic shows the guest's "
            "serial port here, and -display curses its text screen"
        )

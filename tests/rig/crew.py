"""The guest in tests/guests/crew: a threaded PIE program with children and a plugin."""

import linux_guest

from .kernels import SOURCES, recorded_linux

ROUNDS = 20
BAD_POINTER = 0xBAD0


def recorded_crew(debian, folder, parameters="", *qemu_arguments, image=None):
    """Its programs lie beside the recording. `image` is another kernel than Debian's usual one."""
    guest = linux_guest.prepare_other(debian, SOURCES / "crew", folder)
    if image:
        (guest / "bzImage").unlink()
        (guest / "bzImage").symlink_to(image)
    line = f"quiet cryptomgr.notests {parameters}"
    run = recorded_linux(guest, folder / "crew.db", line, *qemu_arguments)
    assert "Segmentation fault" in run.console
    return run


def line_of(text):
    """The number of the one line of the program that has this text."""
    lines = (SOURCES / "crew" / "crew.c").read_text().splitlines()
    [number] = (number for number, line in enumerate(lines, 1) if text in line)
    return number

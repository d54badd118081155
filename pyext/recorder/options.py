"""Splits a QEMU command line into its options."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..errors import ArgumentError

# Every other option of QEMU's takes a value.
_FLAGS = frozenset(
    "S curses daemonize enable-kvm enable-sync-profile force full-screen h help jitdump "
    "mem-prealloc no-acpi no-fd-bootchk no-follow no-hpet no-kvm no-reboot no-shutdown "
    "no-user-config nodefaults nographic only-migratable perfmap preconfig s sdl singlestep "
    "snapshot usb version win2k-hack".split()
)
# QEMU has dropped these, and how-tos still give them.
_RENAMED = {
    "no-acpi": ("machine", "acpi=off"),
    "no-hpet": ("machine", "hpet=off"),
    "no-kvm": ("accel", "tcg"),
}


@dataclass(frozen=True)
class Option:
    name: str
    value: str | None = None

    def words(self) -> list[str]:
        return [f"-{self.name}"] if self.value is None else [f"-{self.name}", self.value]

    def items(self) -> list[str]:
        """The value's parts. A comma within one is written twice."""
        return re.findall(r"(?:[^,]|,,)+", self.value or "")

    def settings(self, first_key: str) -> dict[str, str]:
        """The value's key=value pairs. The first may leave out its key."""
        pairs = (item.replace(",,", ",").partition("=") for item in self.items())
        return {
            key if equals or index else first_key: value if equals or index else key
            for index, (key, equals, value) in enumerate(pairs)
        }

    def without(self, unwanted: str) -> list[str]:
        return [item for item in self.items() if not re.fullmatch(unwanted, item)]

    def refuse(self, reason: str) -> ArgumentError:
        return ArgumentError(f"cannot record with {' '.join(self.words())}: {reason}")


def options_of(arguments: Sequence[str]) -> Iterator[Option]:
    words = iter(arguments)
    for word in words:
        if not word.startswith("-"):
            yield Option("hda", word)
            continue
        name = word.lstrip("-")
        value = None if name in _FLAGS else next(words, None)
        if value is None and name not in _FLAGS:
            raise ArgumentError(f"{word} is no QEMU option, or it lacks its value")
        yield Option(*_RENAMED.get(name, ("machine" if name == "M" else name, value)))

"""Splits a QEMU command line into its options."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..errors import ArgumentError

# Every other option of QEMU's takes a value.
_FLAGS = frozenset(
    "S alt-grab async-teardown ctrl-grab curses daemonize enable-kvm enable-sync-profile force "
    "full-screen h help jitdump localtime mem-prealloc no-acpi no-fd-bootchk no-follow no-frame "
    "no-hpet no-kvm no-kvm-irqchip no-quit no-reboot no-shutdown no-user-config nodefaults "
    "nodefconfig nographic old-param only-migratable perfmap preconfig s sdl semihosting "
    "show-cursor singlestep snapshot usb version win2k-hack xen-attach xen-domid-restrict".split()
)
# QEMU has dropped these, and how-tos still give them. None keeps the value.
_RENAMED = {
    "M": ("machine", None),
    "curses": ("display", "curses"),
    "localtime": ("rtc", "base=localtime"),
    "no-acpi": ("machine", "acpi=off"),
    "no-hpet": ("machine", "hpet=off"),
    "no-kvm": ("accel", "tcg"),
    "sdl": ("display", "sdl"),
    "watchdog": ("device", None),
}
_TAKE_JSON = ("audiodev", "blockdev", "compat", "device", "netdev", "object")


def _flattened(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    """JSON in QEMU's other syntax, where dots join the keys."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flattened(inner, f"{key}.{name}" if key else name)
    elif isinstance(value, bool):
        yield key, "on" if value else "off"
    else:
        yield key, str(value)


def _pruned(value: object, unwanted: str, key: str = "") -> object:
    if not isinstance(value, dict):
        return value
    return {
        name: _pruned(inner, unwanted, f"{key}{name}.")
        for name, inner in value.items()
        if isinstance(inner, dict)
        or not re.fullmatch(unwanted, "=".join(next(_flattened(inner, key + name))))
    }


@dataclass(frozen=True)
class Option:
    name: str
    value: str | None = None

    def words(self) -> list[str]:
        return [f"-{self.name}"] if self.value is None else [f"-{self.name}", self.value]

    def json(self) -> dict[str, object] | None:
        """The value, if it is written as JSON, as libvirt does."""
        if self.name not in _TAKE_JSON or not (self.value or "").startswith("{"):
            return None
        try:
            # QEMU's JSON may have its strings in single quotes.
            text = self.value or ""
            return dict(json.loads(text if '"' in text else text.replace("'", '"')))
        except (ValueError, RecursionError) as error:
            raise self.refuse(f"that is not valid JSON: {error}") from error

    def items(self) -> list[str]:
        """The value's parts. A comma within one is written twice."""
        return re.findall(r"(?:[^,]|,,)+", self.value or "")

    def settings(self, first_key: str) -> dict[str, str]:
        """The value's key=value pairs. The first may leave out its key."""
        if (members := self.json()) is not None:
            return dict(_flattened(members))
        pairs = (item.replace(",,", ",").partition("=") for item in self.items())
        return {
            key if equals or index else first_key: value if equals or index else key
            for index, (key, equals, value) in enumerate(pairs)
        }

    def without(self, unwanted: str) -> list[str]:
        return [item for item in self.items() if not re.fullmatch(unwanted, item)]

    def dropping(self, unwanted: str) -> "Option":
        """The option less each setting that matches as key=value, in either syntax."""
        if (members := self.json()) is not None:
            return Option(self.name, json.dumps(_pruned(members, unwanted)))
        return Option(self.name, ",".join(self.without(unwanted)))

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
        name, fixed = _RENAMED.get(name, (name, None))
        yield Option(name, fixed or value)

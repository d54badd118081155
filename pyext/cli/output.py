"""Messages, JSON and exit statuses."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import is_dataclass
from typing import Any, TypeVar

import click

from ..text.notation import printable
from ..x86.entries import PteChange, in_bit_order

_Item = TypeVar("_Item")

EXIT_UNSOUND = 1
EXIT_REFUSED = 2
EXIT_INTERRUPTED = 130


def say(message: str) -> None:
    click.echo(f"backwalk: {printable(message)}", err=True)


def quote(log: str) -> None:
    """Show another program's lines under a message."""
    for line in log.splitlines():
        click.echo(f"  {printable(line.expandtabs())}", err=True)


def _as_json(value: object) -> object:
    if is_dataclass(value):
        return as_json_object(value)
    if isinstance(value, frozenset):
        return in_bit_order(value)
    return list(map(_as_json, value)) if isinstance(value, tuple) else value


def as_json_object(answer: Any) -> dict[str, object]:
    """The fields of one of the API's dataclasses."""
    names = [*answer.__match_args__, *(["set", "cleared"] if isinstance(answer, PteChange) else [])]
    return {name: _as_json(getattr(answer, name)) for name in names}


def print_json_list(items: Iterable[Mapping[str, object]]) -> None:
    """Print one JSON array as the items come, one to a line."""
    opening = "[\n"
    for item in items:
        print(opening + json.dumps(item), end="")
        opening = ",\n"
    print("[]" if opening == "[\n" else "\n]")


def print_listing(
    items: list[_Item], as_json: bool, as_text: Callable[[list[_Item]], str], if_empty: str
) -> None:
    if as_json:
        print_json_list(map(as_json_object, items))
    elif items:
        print(as_text(items))
    else:
        say(if_empty)

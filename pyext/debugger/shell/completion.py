"""Completes commands, symbols, registers, bits and bookmarks."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cached_property

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from ..commands import choices
from .interpreter import split
from .session import ShellSession

# A kernel has some 100,000 symbols, and nobody pages through them.
_MOST_SYMBOLS = 500


def _matching(words: Iterable[str], typed: str) -> Iterator[Completion]:
    return (Completion(word, -len(typed)) for word in words if word.startswith(typed))


class ShellCompleter(Completer):
    def __init__(self, session: ShellSession) -> None:
        self._session = session

    @cached_property
    def _symbols(self) -> list[str]:
        return sorted(set(self._session.symbols.names())) if self._session.symbols else []

    def _commands(self, typed: str) -> Iterator[Completion]:
        for one in self._session.commands:
            if one.name.startswith(typed):
                summary = one.description.partition("\n")[0]
                yield Completion(one.name, -len(typed), display_meta=summary)

    def _in_expression(self, text: str) -> Iterator[Completion]:
        typed = re.split(r"[^\w.$]", text)[-1]
        if typed.startswith("$"):
            yield from _matching((f"${name}" for name in dir(self._session.machine.regs)), typed)
        elif typed:
            first = bisect_left(self._symbols, typed)
            yield from _matching(self._symbols[first : first + _MOST_SYMBOLS], typed)

    def get_completions(
        self, document: Document, complete_event: CompleteEvent
    ) -> Iterator[Completion]:
        line = document.text_before_cursor.lstrip()
        yield from self._commands(line)
        found, text = split(self._session, line)
        if not found or not (text or line.endswith(" ")):
            return
        kinds = [kind.strip("[]") for kind in found.parameters.split()]
        *done, typed = [text] if len(kinds) == 1 else re.split(r"\s+", text)
        kind = kinds[len(done)] if len(done) < len(kinds) else ""
        if found.name == "help":
            yield from self._commands(text)
        elif kind == "ADDR":
            yield from self._in_expression(typed)
        elif kind == "REGISTER":
            yield from _matching(dir(self._session.machine.regs), typed)
        else:
            yield from _matching(choices(self._session, kind), typed)

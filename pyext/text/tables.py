"""Rows and columns, aligned for a terminal."""

import os
from collections.abc import Sequence

_FOLD_INDENT = "    "


def _folds(widths: Sequence[int]) -> list[slice]:
    """Which columns share a line, so that a terminal breaks no cell. A pipe gets whole rows."""
    room = os.get_terminal_size(1).columns if os.isatty(1) else 0
    starts, used = [0], 0
    for index, width in enumerate(widths):
        if index and 0 < room < used + width:
            starts.append(index)
            used = len(_FOLD_INDENT)
        used += width + 2
    return list(map(slice, starts, [*starts[1:], None]))


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Align columns, and leave out those that are empty. Nothing is ever cut."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    folds, lines = _folds(widths), []
    for row in zip(*columns, strict=True):
        cells = list(map(str.ljust, row, widths))
        first, *rest = ("  ".join(cells[fold]).rstrip() for fold in folds)
        lines += [first, *(_FOLD_INDENT + line for line in rest if line)]
    return "\n".join(lines)

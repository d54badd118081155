"""Reads an encrypted file without SQLite. replay/engine/encryption/blocks.c writes it."""

import os
from contextlib import suppress

from ...encryption.keys import LABEL_SIZE, SEAL_SIZE, Key, Label

PAGE = 16384
STORED_PAGE = LABEL_SIZE + SEAL_SIZE + PAGE
_PLAIN_START = b"SQLite format 3\0"
# Nothing can be salvaged of a file that has lost more of its front.
_PAGES_SEARCHED = 16


def label_of(descriptor: int) -> Label | None:
    for number in range(_PAGES_SEARCHED):
        with suppress(OSError):
            start = os.pread(descriptor, LABEL_SIZE, number * STORED_PAGE)
            if not number and start.startswith(_PLAIN_START):
                return None
            if label := Label.parse(start):
                return label
    return None


def plain_size(stored_size: int) -> int:
    """What lies past the last whole page counts too, since it is a mark or shows a cut."""
    pages, rest = divmod(stored_size, STORED_PAGE)
    return pages * PAGE + min(rest, PAGE - 1)


def read_page(descriptor: int, label: Label, key: Key, number: int) -> bytes:
    """Nothing unless it is authentic. They count from 0."""
    stored = os.pread(descriptor, STORED_PAGE, number * STORED_PAGE)
    if not stored.startswith(expected := bytes(label)):
        return b""
    context = expected + b"D" + number.to_bytes(8, "little")
    return key.unseal(context, stored[LABEL_SIZE:]) or b""

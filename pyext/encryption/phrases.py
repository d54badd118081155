"""Gets a pass phrase from a program, a file or the terminal. Each way gives the same bytes."""

import codecs
import getpass
import os
import unicodedata
from pathlib import Path

from ..errors import PassPhraseError

KEY_FILE = "BACKWALK_KEY_FILE"
_LONGEST = 1 << 16


def normalized(phrase: str | bytes, source: str) -> bytes:
    """Without what editors add, and with each accent in one form. Any other byte counts."""
    if not isinstance(phrase, str | bytes):
        raise PassPhraseError(f"{source} must be the pass phrase itself, as str or bytes")
    if isinstance(phrase, bytes):
        phrase = phrase.decode(errors="surrogateescape")
    text = phrase.removeprefix("\ufeff").replace("\r\n", "\n").strip(" \t\r\n")
    if not text:
        raise PassPhraseError(f"{source} is empty")
    return unicodedata.normalize("NFC", text).encode(errors="surrogateescape")


def key_file() -> str | None:
    return os.environ.get(KEY_FILE) or None


def read_from(path: str) -> bytes:
    source = f"{path}, which {KEY_FILE} names,"
    try:
        with Path(path).open("rb") as file:
            content = file.read(_LONGEST + 1)
    except OSError as error:
        # Without the name, in case the variable holds the pass phrase by mistake.
        raise PassPhraseError(
            f"cannot read the file that {KEY_FILE} names: {error.strerror}; "
            "it takes the path of a file with the pass phrase"
        ) from None
    if len(content) > _LONGEST:
        raise PassPhraseError(f"{source} is too long for a pass phrase, at over {_LONGEST} bytes")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise PassPhraseError(f"{source} is in UTF-16; save it as UTF-8")
    return normalized(content, source)


def has_terminal() -> bool:
    """Without one, getpass would read standard input, which may be a guest's or a debugger's."""
    try:
        os.close(os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY))
    except OSError:
        return False
    return True


def ask(prompt: str) -> bytes:
    try:
        return normalized(getpass.getpass(prompt), "the pass phrase")
    except EOFError:
        raise PassPhraseError("no pass phrase was typed") from None
    except UnicodeDecodeError:
        raise PassPhraseError("the pass phrase is not in the terminal's encoding") from None

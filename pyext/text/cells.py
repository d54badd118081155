"""The characters of a PC's text screen, which are those of code page 437."""

# Python's codec takes the codes of the first 32 for controls. A screen has pictures there.
_CHARACTERS = (
    " ☺☻♥♦♣♠•◘○◙♂♀♪♫☼►◄↕‼¶§▬↨↑↓→←∟↔▲▼"
    + bytes(range(0x20, 0x7F)).decode()
    + "⌂"
    + bytes(range(0x80, 0xFF)).decode("cp437")
    + " "
)
# In a text to look for, the code of a newline stands for the end of a row.
_CODES = {one: code for code, one in enumerate(_CHARACTERS)} | {" ": 0x20, "\n": 0x0A}


def rows_of(cells: bytes, columns: int) -> list[str]:
    """Without the blanks at their ends. They hold no control character."""
    text = "".join(_CHARACTERS[code] for code in cells)
    return [text[at : at + columns].rstrip() for at in range(0, len(text), columns)]


def cells_for(text: str) -> bytes:
    """Empty if a screen cannot show the text."""
    return bytes(map(_CODES.__getitem__, text)) if _CODES.keys() >= set(text) else b""

"""The screen at one time."""

import struct
import zlib
from dataclasses import dataclass, field

from ...engine.client import Engine
from ...errors import ArgumentError
from ...store import Store
from ...text.cells import rows_of

_SIZE_WHEN_OFF = 640, 480
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_EIGHT_BIT_RGB = bytes([8, 2, 0, 0, 0])


def _chunk(name: bytes, content: bytes) -> bytes:
    checksum = zlib.crc32(content, zlib.crc32(name))
    return struct.pack(">I4s", len(content), name) + content + struct.pack(">I", checksum)


@dataclass(frozen=True, slots=True)
class Screen:
    """What the guest's screen shows at one time, from `Machine.screen`.

    In a text mode, `text` has a line for each row, without the blanks at its end. In a graphics
    mode it is None. While the display is off, `is_on` is false, the text is empty and the picture
    is black. `pixels` has a red, a green and a blue byte for each pixel, row by row from the top.
    """

    width: int
    height: int
    is_on: bool
    text: str | None = field(repr=False)
    pixels: bytes = field(repr=False)

    def png(self) -> bytes:
        """Return the picture as the content of a PNG file."""
        size = 3 * self.width
        rows = (b"\0" + self.pixels[at : at + size] for at in range(0, len(self.pixels), size))
        header = struct.pack(">II", self.width, self.height) + _EIGHT_BIT_RGB
        chunks = (b"IHDR", header), (b"IDAT", zlib.compress(b"".join(rows))), (b"IEND", b"")
        return _PNG_SIGNATURE + b"".join(_chunk(*chunk) for chunk in chunks)


def has_screen(store: Store) -> bool:
    return bool(store.fact("card"))


def check_has_screen(store: Store) -> None:
    if store.fact("card") is None:
        raise ArgumentError(
            f"{store.name} has no screen, since an earlier Backwalk recorded it; record it again"
        )
    if not has_screen(store):
        raise ArgumentError(f"{store.name} has no screen, since its machine had no graphics card")


def screen_at(engine: Engine, time: int) -> Screen:
    width, height, columns, cells, pixels = engine.screen(time)
    if not width:
        width, height = _SIZE_WHEN_OFF
        return Screen(width, height, False, "", bytes(3 * width * height))
    text = "".join(f"{row}\n" for row in rows_of(cells, columns)) if columns else None
    return Screen(width, height, True, text, pixels)

"""A VNC viewer, written from RFC 6143. It knows only raw pixels and changes of size."""

import struct

import numpy as np

_RAW, _DESKTOP_SIZE = 0, -223


class Viewer:
    def __init__(self, connected):
        self._stream = connected.makefile("rwb")
        self._send(self._stream.read(12))
        assert 1 in self._stream.read(*self._read("B"))
        self._send(b"\x01")
        assert self._read(">I") == (0,)
        self._send(b"\x01")
        width, height, name_length = self._read(">HH16xI")
        self._stream.read(name_length)
        self.pixels = np.zeros((height, width), "<u4")
        self._send(struct.pack(">4x4B3H3B3x", 32, 24, 0, 1, 255, 255, 255, 16, 8, 0))
        self._send(struct.pack(">BxH2i", 2, 2, _RAW, _DESKTOP_SIZE))

    def _send(self, data):
        self._stream.write(data)
        self._stream.flush()

    def _read(self, layout):
        return struct.unpack(layout, self._stream.read(struct.calcsize(layout)))

    def press(self, key):
        for is_down in (1, 0):
            self._send(struct.pack(">BB2xI", 4, is_down, ord(key)))

    def point(self, x, y, buttons=0):
        self._send(struct.pack(">BBHH", 5, buttons, x, y))

    def wait_until(self, condition):
        """It asks only for what has changed, as viewers do."""
        while not condition(self.pixels):
            self._send(struct.pack(">BB4H", 3, 1, 0, 0, *self.pixels.shape[::-1]))
            kind, rectangles = self._read(">BxH")
            assert kind == 0
            for _ in range(rectangles):
                self._read_rectangle()

    def _read_rectangle(self):
        x, y, width, height, encoding = self._read(">4Hi")
        if encoding == _DESKTOP_SIZE:
            self.pixels = np.zeros((height, width), "<u4")
        else:
            data = np.frombuffer(self._stream.read(4 * width * height), "<u4")
            self.pixels[y : y + height, x : x + width] = data.reshape(height, width) & 0xFFFFFF

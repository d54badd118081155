"""The numbers that a guest's values become in Python, where a plain `int` would say too little."""

from typing import Self

from ...text.notation import printable


class Pointer(int):
    """An address, which prints in hex."""

    __slots__ = ()

    def __repr__(self) -> str:
        return hex(self)


class String(Pointer):
    """A `char *`. `text` is what it pointed to at that time, or None if that was not mapped.

    >>> call.args["name"], call.args["name"].text
    (0x1020c4 "first", 'first')
    """

    text: str | None = None

    @classmethod
    def of(cls, address: int, text: str | None) -> Self:
        """Return the pointer to a text."""
        string = cls(address)
        string.text = text
        return string

    def __repr__(self) -> str:
        if self.text is None:
            return hex(self)
        return '{:#x} "{}"'.format(self, printable(self.text.replace('"', '\\"')))


class Enumerator(int):
    """The value of an `enum`, which prints as its `name`."""

    name = ""

    @classmethod
    def of(cls, number: int, name: str) -> Self:
        """Return the value with a name."""
        value = cls(number)
        value.name = name
        return value

    def __repr__(self) -> str:
        return printable(self.name)

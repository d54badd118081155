"""From Python's and drgn's values to the bytes that a function is passed."""

import struct
import sys
from ctypes import c_float
from typing import TYPE_CHECKING, Any

from ...errors import ArgumentError
from .convention import INTEGER, VECTOR, Argument, bare, classes_of, is_compound, size_of
from .scratch import Scratch

if TYPE_CHECKING:
    import drgn


def _placed(data: bytes, scratch: Scratch) -> int:
    address = scratch.allocate(len(data))
    scratch.write(address, data)
    return address


def _plain(value: Any, kind: "drgn.Type | None", scratch: Scratch) -> Any:
    """Arrays, functions and strings turn into their addresses, as in C."""
    if "drgn" in sys.modules and isinstance(value, sys.modules["drgn"].Object):
        if bare(value.type_).kind.name in ("ARRAY", "FUNCTION"):
            return value.address_of_().value_()
        if not is_compound(value.type_):
            return value.value_()
        if not kind or not is_compound(kind):
            raise TypeError(f"a {value.type_.type_name()} is no number; pass its address_of_()")
        return value.to_bytes_()
    if isinstance(value, str):
        return _placed(value.encode() + b"\0", scratch)
    if isinstance(value, bytes | bytearray) and not (kind and is_compound(kind)):
        return _placed(bytes(value), scratch)
    if isinstance(value, dict) and kind and bare(kind).kind.name == "POINTER":
        return _placed(_typed(value, bare(kind).type), scratch)
    return 0 if value is None else value


def _typed(value: Any, kind: "drgn.Type") -> bytes:
    from drgn import Object

    if not isinstance(value, bytes | bytearray):
        return bytes(Object(kind.prog, kind, value).to_bytes_())
    if len(value) != size_of(kind):
        raise TypeError(f"a {kind.type_name()} has {size_of(kind)} bytes, not {len(value)}")
    return bytes(value)


def _argument(value: Any, kind: "drgn.Type | None", scratch: Scratch, word: int) -> Argument:
    value = _plain(value, kind, scratch)
    if isinstance(value, c_float) and not kind:
        return Argument(bytes(value), (VECTOR,))
    if kind:
        data = _typed(value.value if isinstance(value, c_float) else value, kind)
        if bare(kind).kind.name == "INT" and bare(kind).is_signed and len(data) < word:
            data = int.from_bytes(data, "little", signed=True).to_bytes(word, "little", signed=True)
        return Argument(data, classes_of(kind))
    if isinstance(value, float):
        return Argument(struct.pack("<d", value), (VECTOR,))
    if not isinstance(value, int):
        raise TypeError(f"a {type(value).__name__} needs the parameter's type, which is not known")
    return Argument((value % 256**word).to_bytes(word, "little"), (INTEGER,))


def arguments_for(
    name: str,
    signature: "drgn.Type | None",
    values: tuple[object, ...],
    scratch: Scratch,
    word: int,
) -> list[Argument]:
    kinds: list[drgn.Type | None] = [one.type for one in signature.parameters] if signature else []
    if signature and (
        len(values) < len(kinds) or (values[len(kinds) :] and not signature.is_variadic)
    ):
        count = (
            f"{'at least ' * signature.is_variadic}{len(kinds)} argument{'s' * (len(kinds) != 1)}"
        )
        raise ArgumentError(f"{name} takes {count}, not {len(values)}")
    found = []
    for index, value in enumerate(values):
        try:
            found.append(_argument(value, next(iter(kinds[index:]), None), scratch, word))
        except Exception as error:  # drgn's errors have no base class
            raise ArgumentError(f"argument {index + 1} of {name}: {error}") from None
    return found

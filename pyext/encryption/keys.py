"""A key, and the label by which a file names its key. db-schema/README.md describes both."""

import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import create_string_buffer
from typing import NamedTuple, Self

from ..errors import Error
from .library import library

# As in replay/engine/encryption/cipher.h and blocks.h.
SEAL_SIZE = 40
_SALT_SIZE = _ID_SIZE = 16
_KEY_SIZE = _ID_SIZE + 32
_MAGIC = b"Backwalk crypt 1"
_LABEL = struct.Struct("<16s16s16s16s")
LABEL_SIZE = _LABEL.size + 4


class Label(NamedTuple):
    salt: bytes
    key_id: bytes
    file_id: bytes

    def __bytes__(self) -> bytes:
        fields = _LABEL.pack(_MAGIC, *self)
        return fields + zlib.crc32(fields).to_bytes(4, "little")

    @classmethod
    def parse(cls, data: bytes) -> Self | None:
        """Its checksum keeps damage from looking like a wrong pass phrase."""
        label = cls(*_LABEL.unpack_from(data.ljust(LABEL_SIZE))[1:])
        return label if data == bytes(label) else None


class Key:
    """`material` is a BwKey. This is no dataclass, so no traceback or log shows its fields."""

    def __init__(self, salt: bytes, material: bytes) -> None:
        self.salt, self.material = salt, material

    @classmethod
    def derived_from(cls, phrase: bytes, salt: bytes | None = None) -> Self:
        """This is slow on purpose. With no salt, it makes a new key."""
        salt, material = salt or os.urandom(_SALT_SIZE), create_string_buffer(_KEY_SIZE)
        if not library().bw_key_derive(material, phrase, len(phrase), salt):
            raise Error("there is too little memory to derive the key from the pass phrase")
        return cls(salt, material.raw)

    @classmethod
    def invented(cls) -> Self:
        """One that no pass phrase gives."""
        return cls(bytes(_SALT_SIZE), os.urandom(_KEY_SIZE))

    @property
    def id(self) -> bytes:
        return self.material[:_ID_SIZE]

    def new_label(self) -> Label:
        return Label(self.salt, self.id, os.urandom(_ID_SIZE))

    def seal(self, context: bytes, plain: bytes) -> bytes:
        sealed = create_string_buffer(len(plain) + SEAL_SIZE)
        library().bw_seal(self.material, context, len(context), plain, len(plain), sealed)
        return sealed.raw

    def unseal(self, context: bytes, sealed: bytes) -> bytes | None:
        """None unless this key has sealed it, with this context."""
        if (size := len(sealed) - SEAL_SIZE) < 0:
            return None
        plain = create_string_buffer(size)
        is_authentic = library().bw_unseal(
            self.material, context, len(context), sealed, size, plain
        )
        return plain.raw if is_authentic else None


class Handover(NamedTuple):
    """The engine's first arguments, the descriptors that it must inherit, and our end of them."""

    arguments: list[str]
    descriptors: list[int]
    pipe: int | None = None

    def give(self, key: Key | None) -> None:
        if key and self.pipe is not None:
            os.write(self.pipe, key.material)


@contextmanager
def handover_to_engine(is_encrypted: bool) -> Iterator[Handover]:
    """Through a pipe, since other processes can see arguments and the environment."""
    if not is_encrypted:
        yield Handover([], [])
        return
    theirs, ours = os.pipe()
    try:
        yield Handover(["encrypted", str(theirs)], [theirs], ours)
    finally:
        os.close(theirs)
        os.close(ours)


@contextmanager
def handed_to_engine(key: Key | None) -> Iterator[Handover]:
    with handover_to_engine(bool(key)) as handover:
        handover.give(key)
        yield handover

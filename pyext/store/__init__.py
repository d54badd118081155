"""The SQLite file of a recording. db-schema/ describes it."""

from .reading import Store
from .sqlite.connection import connect, create, signed, unsigned, writing, writing_beside_readers
from .sqlite.files import SIDE_FILES
from .tables.schema import FORMAT_VERSION

__all__ = [
    "FORMAT_VERSION",
    "SIDE_FILES",
    "Store",
    "connect",
    "create",
    "signed",
    "unsigned",
    "writing",
    "writing_beside_readers",
]

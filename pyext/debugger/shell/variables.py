"""Variables with their members and elements, as addresses and the arguments of calls name them."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from ...analysis.calling.convention import bare
from ...errors import ArgumentError
from ...linux.program import import_drgn

if TYPE_CHECKING:
    import drgn

_ACCESSOR = re.compile(r"(?:\.|->)([A-Za-z_]\w*)|\[(\d{1,18})\]")
VARIABLE = re.compile(
    rf"(?P<stars>\**)(?P<name>[A-Za-z_]\w*)(?P<accessors>(?:{_ACCESSOR.pattern})*)"
)


def evaluate_variable(
    parts: re.Match[str],
    named: Callable[[str], "drgn.Object"],
    read: Callable[[int, int], bytes],
) -> "drgn.Object":
    """Such as `conf`, `*current` or `table[2].name`. Pointers on the way are read with `read`."""
    library = import_drgn()

    def loaded(one: "drgn.Object") -> "drgn.Object":
        if bare(one.type_).kind.name == "POINTER" and one.address_ is not None:
            data = read(one.address_, library.sizeof(one))
            one = library.Object.from_bytes_(one.prog_, one.type_, data)
        return one

    try:
        found = named(parts["name"])
        for member, index in _ACCESSOR.findall(parts["accessors"]):
            found = loaded(found).member_(member) if member else loaded(found)[int(index)]
        for _ in parts["stars"]:
            found = loaded(found)[0]
    except Exception as error:  # drgn's errors have no base class
        raise ArgumentError(f"{parts[0]}: {error}") from None
    return found

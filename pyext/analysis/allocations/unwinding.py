"""Where the engine finds Linux's ORC tables, by which it unwinds the stack at each allocation."""

from ...engine.hooks import NO_ORC, OrcLayout
from ...linux.layout.structs import Layout

_IP_SIZE = 4


def orc_layout(layout: Layout) -> OrcLayout:
    if not (ips := layout.find("__start_orc_unwind_ip")):
        return NO_ORC
    count = (layout.address("__stop_orc_unwind_ip") - ips) // _IP_SIZE
    # Linux 6.4 added this symbol, and two types of entries before that for calls.
    call_type = 2 if layout.find("orc_header") else 0
    own = ips, layout.address("__start_orc_unwind"), count, call_type
    if not (modules := layout.find("modules")):
        return OrcLayout(*own)
    link = layout["module.list"].offset
    names = "orc_unwind_ip", "orc_unwind", "num_orcs"
    offsets = (layout[f"module.arch.{name}"].offset - link for name in names)
    return OrcLayout(*own, modules, *offsets)

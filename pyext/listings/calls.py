"""Calls as text: a table of one function's, and the tree of those that led up to now."""

from collections.abc import Sequence

from ..analysis.calls.call import Call, Entrance, PastCall
from ..text.notation import printable
from ..text.tables import table

# A number above this is more likely a mask or an address than a count.
_LARGEST_DECIMAL = 1 << 20
_INDENT = "  "


def value_text(value: object) -> str:
    if value is None:
        return "<optimized out>"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{printable(n)}={value_text(v)}" for n, v in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ", ".join(map(value_text, value)) + "}"
    if isinstance(value, str):
        return f'"{printable(value)}"'
    if isinstance(value, bool):
        return str(value).lower()
    return hex(value) if type(value) is int and value > _LARGEST_DECIMAL else repr(value)


def call_text(call: Call) -> str:
    """Such as `square(n=3) = 9`."""
    arguments = (f"{printable(name)}={value_text(value)}" for name, value in call.args.items())
    result = "" if call.result is None else f" = {value_text(call.result)}"
    return f"{call.symbol}({', '.join(arguments)}){result}"


def task_text(name: str | None, pid: int | None, tid: int | None) -> str:
    """Such as "cat[93]", or "server[93/95]" for another thread than the first."""
    if pid is None:
        return ""
    return f"{name or ''}[{pid}{'' if tid in (None, pid) else f'/{tid}'}]"


def calls_table(calls: Sequence[Call], names_cpus: bool) -> str:
    rows = [
        (
            str(call.time),
            str(call.cpu) * names_cpus,
            task_text(call.process, call.pid, call.tid),
            "no return" if call.duration is None else str(call.duration),
            call.site or hex(call.return_address),
            call_text(call),
        )
        for call in calls
    ]
    return table(("time", "cpu", "process", "steps", "caller", "call"), rows)


def history_tree(calls: Sequence[PastCall], names_cpus: bool) -> str:
    """A call that began before the first one listed gets a line too, from what it has called."""
    rows, outermost = [], -1
    for index, call in enumerate(calls):
        if index == 0 or call.depth < outermost:
            outermost = call.depth
            rows.append(("", "", "", f"{_INDENT * call.depth}in {call.caller or 'unnamed code'}:"))
        note = "" if call.entrance is Entrance.CALL else f"[{call.entrance}] "
        rows.append(
            (
                str(call.time),
                str(call.cpu) * names_cpus,
                "open" if call.duration is None else str(call.duration),
                f"{_INDENT * (call.depth + 1)}{note}{call_text(call)}",
            )
        )
    return table(("time", "cpu", "steps", "call"), rows)

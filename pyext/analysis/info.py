"""What a recording says about itself, with no replay."""

import json
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from ..errors import FileDamageError, ReplayError
from ..store import Store
from ..store.disks.rows import drives_of
from .index import location


def loss_of(store: Store) -> str | None:
    return str(damage) if (damage := store.damage) else None


def info_of(store: Store) -> dict[str, Any]:
    loss = loss_of(store)

    def number(query: str) -> int:
        nonlocal loss
        try:
            [(found,)] = store.rows(f"SELECT CAST(coalesce(({query}), 0) AS INTEGER)")
        except FileDamageError as damage:
            found, loss = 0, loss or str(damage)
        return int(found)

    elapsed_ns = number("SELECT elapsed_ns FROM checkpoints ORDER BY id DESC LIMIT 1")
    elapsed_ns -= number("SELECT elapsed_ns FROM checkpoints ORDER BY id LIMIT 1")
    events = number("SELECT total(events) FROM event_chunks")
    console_bytes = number("SELECT count(byte) FROM console")
    try:
        drives = [asdict(drive) for drive in drives_of(store)]
    except ReplayError as damage:
        drives, loss = [], loss or str(damage)
    timing_facts = ("patched_bytes", "diverged_intervals") * (store.fact("accel") == "kvm")
    return {
        "start": store.start,
        "end": store.end,
        "live": store.live,
        "complete": bool(store.fact("complete")) and not (store.damage and store.damage.affected),
        "ended_by": store.fact("ended_by"),
        **({"loss": loss} if loss else {}),
        "accel": store.fact("accel"),
        "cpus": store.cpus,
        **({"drives": drives} if drives else {}),
        "format_version": store.format_version,
        "encrypted": bool(store.key),
        "checkpoints": len(store.checkpoints),
        "events": events,
        "console_bytes": console_bytes,
        **{name: store.fact(name) for name in timing_facts},
        "indexed": location.is_current(store),
        "seconds": round(elapsed_ns / 1e9, 3),
        "file_bytes": store.original.stat().st_size,
        "created": store.fact("created"),
        "backwalk": store.fact("backwalk"),
        "qemu": store.fact("qemu"),
        "arguments": _arguments(store),
    }


def _arguments(store: Store) -> list[str]:
    text = store.fact("arguments") or "[]"
    with suppress(ValueError, RecursionError):
        if isinstance(words := json.loads(text), list):
            return list(map(str, words))
    return [text]

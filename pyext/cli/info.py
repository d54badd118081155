"""`backwalk info`."""

import json
import shlex

import click

from ..recording import Recording
from ..text.notation import printable, size_text
from .options import (
    json_option,
    recording_argument,
)


@click.command()
@recording_argument
@json_option
def info(path: str, as_json: bool) -> None:
    """Show what a recording holds."""
    with Recording(path) as recording:
        facts = recording.info()
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    facts["arguments"] = shlex.join(facts["arguments"])
    facts["ended_by"] = facts["ended_by"] or ("nothing yet" if facts["live"] else "unknown")
    for drive in facts.pop("drives", []):
        what = f"{drive['format']}, {size_text(drive['size'])}, {drive['device']}"
        facts[f"drive {drive['number']}"] = f"{drive['file']} ({what})"
    for name, value in facts.items():
        text = json.dumps(value) if isinstance(value, bool) else str(value)
        print(f"{name + ':':<15} {printable(text)}")

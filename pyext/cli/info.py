"""`backwalk info`."""

import json
import shlex

import click

from ..recording import Recording
from ..text.notation import printable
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
    for name, value in facts.items():
        text = json.dumps(value) if isinstance(value, bool) else str(value)
        print(f"{name + ':':<15} {printable(text)}")

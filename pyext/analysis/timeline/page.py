"""Puts the data, the style and the scripts into the page."""

import base64
import hashlib
import html
import json
from collections.abc import Mapping
from pathlib import Path
from string import Template

_HERE = Path(__file__).parent
_SCRIPTS = ("view.js", "lane.js", "chart.js", "console.js", "screen.js", "targets.js", "main.js")


def _allowed(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def render(title: str, data: Mapping[str, object]) -> str:
    script = "\n".join((_HERE / name).read_text() for name in _SCRIPTS)
    style = (_HERE / "page.css").read_text()
    return Template((_HERE / "page.html").read_text()).substitute(
        title=html.escape(title),
        policy=f"default-src 'none'; img-src data:; script-src {_allowed(script)}; "
        f"style-src {_allowed(style)}",
        style=style,
        script=script,
        # With no "<" in it, guest text cannot end the element that holds it.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )

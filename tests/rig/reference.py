"""Writes docs/python-reference.md from the docstrings. `make python-reference` runs it."""

import ast
import inspect
import re
import textwrap
from enum import Enum

import backwalk
from backwalk.analysis.trace.tracing import Trace
from backwalk.store.bookmarks import Bookmarks
from backwalk.symbols.table import Symbol
from backwalk.x86.modes import Paging

from .command import ROOT

PAGE = ROOT / "docs" / "python-reference.md"
_INTRODUCTION = """# Python reference

This page lists all that `import backwalk` offers. [The Python guide](python.md) shows how to do
common tasks, and [the glossary](glossary.md) explains terms such as step, interval and root. In the
examples, `rec` is an open `Recording`, and `machine` is a `Machine` from `rec.replay()`.

The page is made from the docstrings. To change it, edit those and run `make python-reference`."""
_FIRST = [backwalk.open, backwalk.Recording, backwalk.Machine]
# The API returns these, but nobody needs to import them.
_RETURNED = [Bookmarks, Paging, Symbol, Trace]
_WIDTH = 100


def _sections():
    rest = [getattr(backwalk, name) for name in backwalk.__all__] + _RETURNED
    rest = sorted((one for one in rest if one not in _FIRST), key=lambda one: one.__name__)
    errors = [one for one in rest if isinstance(one, type) and issubclass(one, Exception)]
    return {
        "Opening and replaying": _FIRST,
        "Arguments and results": [one for one in rest if one not in errors],
        "Errors and warnings": errors,
    }


def _definition(thing):
    """From the source, since a dataclass makes up a docstring if it has none."""
    return ast.parse(inspect.getsource(thing)).body[0]


def _members(definition):
    """Class methods are left out, since only the package makes these objects."""
    return [
        node
        for node in definition.body
        if isinstance(node, ast.FunctionDef)
        and not node.name.startswith("_")
        and "classmethod" not in map(ast.unparse, node.decorator_list)
    ]


def undocumented():
    """The public names that have no docstring."""
    names = []
    for things in _sections().values():
        for definition in map(_definition, things):
            nodes = {f"{definition.name}.{node.name}": node for node in _members(definition)}
            nodes[definition.name] = definition
            names += [name for name, node in nodes.items() if not ast.get_docstring(node)]
    return names


def _code(text, language="python"):
    return f"```{language}\n{text}\n```"


def _annotation(node):
    return node.value if isinstance(node, ast.Constant) and node.value else ast.unparse(node)


def _signature(function):
    result = _annotation(function.returns)
    if any(ast.unparse(one).endswith("property") for one in function.decorator_list):
        return f"{function.name}: {result}"
    arguments = function.args
    defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults
    parameters = [
        f"{one.arg}: {_annotation(one.annotation)}"
        + (f" = {ast.unparse(default)}" if default else "")
        for one, default in [
            *zip(arguments.args, defaults, strict=True),
            *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
        ]
        if one.arg != "self"
    ]
    if rest := arguments.vararg:
        place = len(parameters) - len(arguments.kwonlyargs)
        parameters.insert(place, f"*{rest.arg}: {_annotation(rest.annotation)}")
    line = f"{function.name}({', '.join(parameters)}) -> {result}"
    if len(line) <= _WIDTH:
        return line
    return "\n".join(
        [f"{function.name}(", *(f"    {one}," for one in parameters), f") -> {result}"]
    )


def _outline(thing, definition):
    """The head of a class, with its fields or its values."""
    bases = ", ".join(map(ast.unparse, definition.bases))
    if issubclass(thing, Enum):
        lines = [f"{member.name} = {member.value!r}" for member in thing]
    else:
        fields = [node for node in definition.body if isinstance(node, ast.AnnAssign)]
        lines = [
            f"{node.target.id}: {_annotation(node.annotation)}"
            + (f" = {node.value.value!r}" if isinstance(node.value, ast.Constant) else "")
            for node in fields
        ]
    head = f"class {definition.name}" + (f"({bases})" if bases else "") + (":" if lines else "")
    return "\n".join([head, *(textwrap.indent(line, "    ") for line in lines)])


def _prose(node):
    paragraphs = re.split(r"\n\n+", ast.get_docstring(node) or "")
    return [_code(text, "pycon") if text.startswith(">>>") else text for text in paragraphs]


def _entry(thing):
    definition = _definition(thing)
    if not isinstance(thing, type):
        return [f"### `{definition.name}`", _code(_signature(definition)), *_prose(definition)]
    parts = [f"### `{definition.name}`", _code(_outline(thing, definition)), *_prose(definition)]
    for member in _members(definition):
        parts += [f"#### `{definition.name}.{member.name}`", _code(_signature(member))]
        parts += _prose(member)
    return parts


def render():
    sections, parts = _sections(), [_INTRODUCTION]
    for title, things in sections.items():
        links = (f"[`{one.__name__}`](#{one.__name__.lower()})" for one in things)
        parts.append(textwrap.fill(f"**{title}:** {', '.join(links)}", _WIDTH))
    for title, things in sections.items():
        parts += [f"## {title}", *(part for thing in things for part in _entry(thing))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())

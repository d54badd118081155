"""docs/python-reference.md says what the docstrings say."""

import backwalk
from rig import reference


def test_the_page_is_up_to_date():
    assert reference.PAGE.read_text() == reference.render(), "run `make python-reference`"


def test_every_public_name_has_a_docstring():
    assert reference.undocumented() == []


def test_the_page_has_every_public_name():
    page = reference.PAGE.read_text()
    members = [
        f"{owner.__name__}.{name}"
        for owner in (backwalk.Recording, backwalk.Machine)
        for name in dir(owner)
        if not name.startswith("_")
    ]
    assert [name for name in [*backwalk.__all__, *members] if f"# `{name}`\n" not in page] == []

"""From a test that almost always passes to the two lines that race."""

import pytest

from rig.command import ROOT
from rig.walkthrough import follow


@pytest.mark.long
def test_hunt_and_races_lead_to_the_two_lines(debian, tmp_path):
    *_, report = follow("flaky-test", tmp_path)
    first_race = report.split("\n\n")[1]
    source = (ROOT / "examples/flaky-test/meter.c").read_text().splitlines()
    for statement in "meter.bytes += size;", "meter.bytes = 0;":
        assert f"meter.c:{source.index(f'    {statement}') + 1}\n" in first_race

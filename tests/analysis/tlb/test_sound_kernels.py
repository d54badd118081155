"""Correct kernels on several CPUs have no finding, though their CPUs use stale entries."""

import re

import pytest

import backwalk
import linux_guest
from rig.debian_guests import kernel
from rig.kernels import SOURCES, recorded, recorded_linux

RUNS_PER_BOOT = 10
MODELS = {"plain": "qemu64", "pcid": "qemu64,+pcid", "invpcid": "qemu64,+pcid,+invpcid,+x2apic"}
# The kernel, the number of CPUs, their model, page-table isolation, and the preemption mode.
BOOTS = [
    ("6.1", 2, "invpcid", "on", "full"),
    ("6.1", 4, "invpcid", "off", "voluntary"),
    ("6.1", 2, "plain", "off", "none"),
    ("6.1", 4, "pcid", "on", "none"),
    ("6.1", 4, "plain", "on", "full"),
    ("6.1", 2, "pcid", "off", "full"),
    ("6.12", 4, "invpcid", "on", "full"),
    ("6.12", 2, "invpcid", "off", "none"),
    ("6.12", 4, "plain", "off", "voluntary"),
    ("6.12", 2, "pcid", "on", "voluntary"),
]


@pytest.mark.parametrize("cpus", [2, 8])
def test_cpus_that_contend_for_their_shootdowns_have_no_finding(tmp_path, cpus):
    run = recorded("contention", 4, tmp_path, "-vga", "none", "-smp", cpus)
    with backwalk.open(run.path) as recording:
        uses = recording.stale_uses(in_flight=True)
    assert [use for use in uses if use.verdict != "in flight"] == []
    assert {use.cpu for use in uses} == {use.change.cpu for use in uses} == set(range(cpus))


@pytest.mark.long
@pytest.mark.parametrize("boot", BOOTS, ids=lambda boot: "-".join(map(str, boot)))
def test_nor_has_debian_in_a_hundred_seeded_runs(debian, tmp_path, boot):
    series, cpus, model, pti, preempt = boot
    guest = linux_guest.prepare_other(debian, SOURCES / "varied", tmp_path)
    if series != "6.1":
        (guest / "bzImage").unlink()
        (guest / "bzImage").symlink_to(kernel(series, "cloud-amd64").image)
    with (tmp_path / "swap.img").open("wb") as swap:
        swap.truncate(256 << 20)
    first = BOOTS.index(boot) * RUNS_PER_BOOT
    seeds = range(first, first + RUNS_PER_BOOT)
    run = recorded_linux(
        *(guest, guest / "run.db"),
        f"quiet cryptomgr.notests pti={pti} preempt={preempt} first={first} last={seeds.stop}",
        *("-smp", cpus, "-cpu", MODELS[model], "-device", "nvme,serial=1,drive=swap"),
        *("-drive", f"file={swap.name},format=raw,if=none,id=swap"),
    )
    assert re.findall(r"run (\d+) ended with 0", run.console) == [str(seed) for seed in seeds]
    assert f"Dynamic Preempt: {preempt}" in run.console
    assert ("isolation: enabled" in run.console) == (pti == "on")
    assert ("pcid" in run.console.split()) == (model != "plain")
    for counter in ("pswpout", "pgsteal_kswapd"):
        assert int(re.search(rf"{counter} (\d+)", run.console)[1]) > 0
    with backwalk.open(run.path, symbols=run.kernel if series == "6.1" else None) as recording:
        uses = recording.stale_uses(in_flight=True, most=5000)
    assert [use for use in uses if use.verdict != "in flight"] == []
    stores = {use.change for use in uses if use.cpu != use.change.cpu}
    # With no PCID, isolation empties the TLB at each interrupt, and a slow host has many of those.
    assert len(stores) > 20 or (model, pti) == ("plain", "on")

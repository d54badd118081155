"""`stale` claims no more than the recording shows."""

import pytest

import backwalk
from rig.command import backwalk as command
from rig.command import output_of
from rig.kernels import recorded


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logical")
    return recorded("logical_ipis", 4, folder, "-vga", "none", "-smp", "3")


@pytest.fixture(scope="module")
def uses(run):
    labels = {at: name[4:] for name, at in run.symbols.items() if name.startswith("use_")}
    with backwalk.open(run.path) as recording:
        return {labels[use.rip]: use for use in recording.stale_uses(in_flight=True)}


def trimmed(run, folder, **span):
    with backwalk.open(run.path) as recording:
        recording.trim(folder / "cut.db", **span)
    return folder / "cut.db"


def test_a_logical_destination_that_leaves_out_a_cpu_is_found(uses):
    assert {name: (use.verdict, use.cpu) for name, use in uses.items()} == {
        "before_its_turn": ("in flight", 2),
        "after_the_handler": ("in flight", 1),
        "left_out": ("unflushed", 2),
    }


def test_a_use_of_an_entry_that_was_stale_at_the_start_is_no_all_clear(run, uses, tmp_path):
    use = uses["left_out"]
    done = command(
        "stale", trimmed(run, tmp_path, start=use.change.time + 1), run.kernel, "--check"
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert "1 use went through TLB entries that were already stale when" in done.stderr
    assert f"time {use.time}, read of {use.vaddr:#x} on CPU 2 at {use.rip:#x} <use_" in done.stderr
    assert "no access went" not in done.stderr
    assert "no flush is missing" not in done.stderr


def test_a_use_that_no_flush_follows_is_undecided(run, uses, tmp_path):
    cut = trimmed(run, tmp_path, end=uses["left_out"].change.time)
    summary = command("stale", cut).stderr
    assert "it is undecided whether a flush is missing: 2 uses" in summary
    assert "for 1 of them the CPU had not flushed" in summary
    report = output_of("stale", run.path, "--all")
    assert "in flight: 1 use left undecided" in report
    assert "in flight: 1 use while the writer could still flush, which is no bug" in report


def test_uses_whose_flushes_all_came_are_an_all_clear(run, uses, tmp_path):
    done = command("stale", trimmed(run, tmp_path, end=uses["after_the_handler"].change.time))
    assert "no flush is missing: 1 use of stale TLB entries came while" in done.stderr

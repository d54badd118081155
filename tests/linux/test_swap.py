"""Entries that are not present, on Debian's kernel and against its own /proc/self/pagemap."""

import json
import re

import pytest

import backwalk
import linux_guest
from backwalk.debugger.shell.interpreter import new_session, run_line
from backwalk.linux.callers import Callers, beyond_accessors
from rig.browser import chromium
from rig.command import output_of
from rig.kernels import SOURCES, recorded_linux

SWAPPED, MIGRATED, HIDDEN, PROTECTED, DROPPED, POPULATED, SHARED = range(
    0x200000000, 0x200070000, 0x10000
)
HUGE = 0x200200000
PAGES = SWAPPED, MIGRATED, HIDDEN, PROTECTED, DROPPED, POPULATED, SHARED, HUGE


@pytest.fixture(scope="module")
def run(debian, tmp_path_factory):
    guest = linux_guest.prepare_other(debian, SOURCES / "swap", tmp_path_factory.mktemp("swap"))
    machine = ["-device", "nvme,serial=swap"]
    for name in "ab":
        (guest / name).write_bytes(bytes(4 << 20))
        machine += ["-drive", f"file={guest / name},format=raw,if=none,id={name}"]
        machine += ["-device", f"nvme-ns,drive={name}", "-numa", f"node,memdev=ram-{name}"]
        machine += ["-object", f"memory-backend-ram,id=ram-{name},size=128M"]
    return recorded_linux(guest, guest / "run.db", "quiet cryptomgr.notests", *machine)


@pytest.fixture(scope="module")
def recording(run):
    with backwalk.open(run.path, run.kernel) as opened:
        yield opened


@pytest.fixture(scope="module")
def ask(recording):
    session = new_session(recording)

    def at(time, line):
        session.machine.seek(time)
        return run_line(session, line, print)

    return at


def absences(recording, vaddr):
    """By kind, the first change that leaves such an entry, and what that holds."""
    found = {}
    for change in recording.pte_history(vaddr):
        if entry := recording.absent_entry(change.new, change.level):
            found.setdefault(entry.kind, (change, entry))
    return found


def frame_in_pagemap(word):
    assert word >> 63
    return word % 2**55 << 12


def swap_words(run):
    word = run.reports["swapped"]
    assert word >> 62 == 1
    return f"swap entry, type {word % 32}, offset {word % 2**55 >> 5:#x}"


def function_of(run, rip):
    return backwalk.Symbols(run.path.with_name("pager")).name_at(int(rip, 16)).partition("+")[0]


def test_entries_are_read_as_the_guest_reads_them(run, recording):
    assert [str(entry) for _, entry in absences(recording, SWAPPED).values()] == [swap_words(run)]
    for vaddr, kind, level, moment in [
        (MIGRATED, "migration", 1, "before_migration"),
        (HIDDEN, "prot-none", 1, "hidden"),
        (HUGE, "invalidated", 2, "huge_before_migration"),
        (HUGE, "migration", 2, "huge_before_migration"),
        (HUGE, "prot-none", 2, "huge"),
    ]:
        change, entry = absences(recording, vaddr)[kind]
        assert (change.level, entry.frame) == (level, frame_in_pagemap(run.reports[moment]))


def test_an_entry_that_is_not_present_has_no_bits(run, recording, ask):
    swapped, _ = absences(recording, SWAPPED)["swap"]
    first, *_, unmapped = recording.pte_history(SWAPPED, end=swapped.time)
    after = swapped.time + 1
    assert swapped.new & 2, "the entry has what would be RW"
    assert (swapped.set, swapped.cleared) == (set(), set())
    assert recording.when_set(SWAPPED, "RW", before=after).time < unmapped.time
    assert recording.when_cleared(SWAPPED, "RW", before=after) == unmapped
    back = recording.when_set(SWAPPED, "RW")
    assert (back.old, back.set, back.cleared) == (swapped.new, first.set, set())
    assert recording.when_set(HIDDEN, "G") is recording.when_set(SWAPPED, "PWT") is None
    assert "try_to_unmap_one" not in ask(after, f"pte when {SWAPPED:#x} writable").split("\nRW")[0]
    assert ask(after, f"pte walk {SWAPPED:#x}").endswith(f"not present: {swap_words(run)}")
    with recording.replay() as machine:
        machine.seek(after)
        assert machine.walk(SWAPPED)[-1].bits == set()
    [gone] = recording.space_diff(unmapped.time, after, user=True)
    assert (gone.vaddr, gone.kind, gone.new_bits) == (SWAPPED, "unmapped", set())
    hidden, _ = absences(recording, HIDDEN)["prot-none"]
    assert hidden.new & 0x60 == 0x60, "the entry has what would be A and D"
    assert recording.working_set(hidden.time, hidden.time + 1) == []


def test_rows_name_the_entry_the_caller_and_the_process(run, ask):
    process = rf"pager\[{run.reports['pid']}\]"
    row = rf"not present: {swap_words(run)} .* native_set_pte +try_to_unmap_one +{process} "
    assert re.search(row, ask(0, f"pte history {SWAPPED:#x}"))
    plain = output_of("pte", run.path, hex(SWAPPED))
    assert re.search("cpu +not present +PTE", plain)
    assert "PWT" not in plain


def test_json_and_frame_follow_a_migration(run, recording):
    def listed(*options):
        return json.loads(output_of("pte", run.path, hex(MIGRATED), "--json", *options))

    [away] = [change for change in listed("--symbols", run.kernel) if change["absent"]]
    assert (away["present"], away["set"], away["caller"]) == (False, [], "try_to_migrate_one")
    assert away["absent"]["frame"] == frame_in_pagemap(run.reports["before_migration"])
    assert (away["process"]["name"], away["process"]["pid"]) == ("pager", run.reports["pid"])
    [moved] = listed("--bit", "frame", "--from", away["time"] + 1)
    assert moved["new"] % 2**52 & -4096 == frame_in_pagemap(run.reports["after_migration"])


def test_a_remembered_caller_is_the_one_that_unwinding_finds(recording):
    with recording.replay() as machine:
        callers, seen = Callers(machine), set()
        for change in (change for vaddr in PAGES for change in recording.pte_history(vaddr)):
            if caller := callers.behind(change)[0]:
                assert caller == beyond_accessors(callers.stack())[0].function
                seen.add(caller)
    assert {"do_anonymous_page", "do_swap_page", "change_pte_range"} <= seen


@pytest.mark.parametrize("vaddr", [MIGRATED, HIDDEN, PROTECTED])
def test_a_restored_bit_leads_to_the_write_that_first_set_it(run, recording, ask, vaddr):
    answer = ask(recording.end, f"pte when {vaddr:#x} dirty")
    [rip] = re.findall(r"only restored it.*\n  D first set at time \d+ by mmu, RIP (\w+)", answer)
    assert function_of(run, rip) == "dirty"


@pytest.mark.long
def test_a_restored_bit_is_found_with_no_symbols(run):
    with backwalk.open(run.path) as plain:
        session = new_session(plain)
        session.machine.seek(plain.end)
        pages = HIDDEN, PROTECTED, SWAPPED
        answers = [run_line(session, f"pte when {vaddr:#x} D", print) for vaddr in pages]
    assert ["D first set" in answer for answer in answers] == [True, True, False]


@pytest.mark.parametrize("vaddr", [SWAPPED, DROPPED, POPULATED, SHARED])
def test_a_page_that_comes_back_for_a_new_write_is_not_restored(run, recording, ask, vaddr):
    answer = ask(recording.end, f"pte when {vaddr:#x} dirty")
    assert "restored" not in answer
    writes = re.findall(r"page fault of a write at time \d+, RIP (\w+)", answer)
    assert [function_of(run, rip) for rip in writes] == ["dirty_again"] * (vaddr != POPULATED)


def test_a_huge_page_keeps_its_first_write_until_it_is_split(run, recording, ask):
    restored = recording.when_set(HUGE, "D", before=recording.when_set(HUGE, "PS").time + 1)
    answer = ask(restored.time + 1, f"pte when {HUGE:#x} dirty")
    [rip] = re.findall(r"D first set .*\n.*page fault of a write at time \d+, RIP (\w+)", answer)
    assert function_of(run, rip) == "dirty"
    # The link to the new table has D set, but maps no page.
    last = recording.when_set(HUGE, "D")
    assert last == restored or last.level == 1


def test_the_timeline_marks_a_swap_out_and_names_it(run, recording, tmp_path):
    (tmp_path / "page.html").write_text(recording.timeline(SWAPPED))
    swapped, _ = absences(recording, SWAPPED)["swap"]
    back = recording.when_set(SWAPPED, "P")
    with chromium() as browser:
        browser.get((tmp_path / "page.html").as_uri())
        written, pixel, details = browser.execute_script(
            f"""view.frame({swapped.time}, {back.time}, 0.001);
            chooseNeighbour(true);
            const written = [], text = chart.text;
            chart.text = (...a) => (written.push(a[1]), text.apply(chart, a));
            draw();
            const pen = element("lanes").getContext("2d");
            const pixel = pen.getImageData(view.x({back.time}) - 20, chart.rows[1].top + 8, 1, 1);
            return [written, [...pixel.data], element("details").textContent];"""
        )
    assert swap_words(run) in written
    assert bytes(pixel[:3]).hex() == "e6c34a"
    assert swap_words(run) in details
    assert "called by try_to_unmap_one, in pager" in details


def test_a_process_says_that_its_page_is_swapped_out(run):
    with backwalk.open(run.path) as without_vmlinux:
        process = without_vmlinux.process(run.reports["pid"])
        process.run_to("dirty_again")
        with pytest.raises(backwalk.AddressError, match=rf"is swapped out \({swap_words(run)}\)"):
            process.thread().read(SWAPPED, 1)
        process.run_to("map_dirty")
        assert process.thread().read(SWAPPED, 1) == b"\2"

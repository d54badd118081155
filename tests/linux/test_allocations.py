"""`allocations` against a module that prints what it gets, and against Linux's own tracepoints."""

import re
from collections import defaultdict
from itertools import pairwise

import pytest

import backwalk
import linux_guest
from rig.debian_guests import with_symbols
from rig.kernels import SOURCES, recorded_linux

pytestmark = pytest.mark.long

# Each name's cache, or None for a large kmalloc, and the module's function that uses it.
SLAB_OBJECTS = {
    "small": ("kmalloc-64", "use_kmalloc"),
    "unknown": ("kmalloc-128", "use_kmalloc"),
    "node": ("kmalloc-1k", "use_kmalloc"),
    "copy": ("kmalloc-16", "use_kmalloc"),
    "grown": ("kmalloc-512", "use_kmalloc"),
    "large": (None, "use_kmalloc"),
    "large_unknown": (None, "use_kmalloc"),
    "object": ("hoard", "use_caches"),
    "wide": ("hoard_wide", "use_caches"),
    "bulk": ("hoard", "use_caches"),
}


@pytest.fixture(scope="module", params=["6.1", "6.12"])
def run(request, debian, tmp_path_factory):
    folder = tmp_path_factory.mktemp("allocators")
    kernel = debian if request.param == "6.1" else with_symbols(request.param, debian)
    guest = linux_guest.prepare_other(kernel, SOURCES / "allocators", folder)
    options = "quiet cryptomgr.notests no_hash_pointers"
    return recorded_linux(guest, folder / "hoard.db", options, "-smp", "2")


@pytest.fixture(scope="module")
def rec(run):
    with backwalk.open(run.path, run.kernel) as opened:
        yield opened


@pytest.fixture(scope="module")
def machine(rec):
    with rec.replay() as replay:
        replay.seek(rec.end)
        yield replay


@pytest.fixture(scope="module")
def got(run, rec):
    """By name: the address, the size, and the time at which the module printed them."""
    console, times = rec.console(), rec.console_times()
    found = re.finditer(rb"got (\w+) (\w+) (\d+)", console)
    return {one[1].decode(): (int(one[2], 16), int(one[3]), times[one.start()]) for one in found}


def functions(event):
    return [frame.function for frame in event.stack]


def life_of(machine, got, name, allocator):
    """The events of the object that the module printed, as found from its last byte."""
    address, size, printed = got[name]
    events = [one for one in machine.allocations(address + size - 1) if one.allocator == allocator]
    first = max(n for n, one in enumerate(events) if one.kind == "alloc" and one.time < printed)
    last = next(n for n in range(first, len(events)) if events[n].kind == "free")
    life = events[first : last + 1]
    assert {(one.address, one.size) for one in life} == {(address, size)}
    return life


def test_each_kind_of_slab_object_has_its_cache_and_its_size(machine, got):
    for name, (cache, user) in SLAB_OBJECTS.items():
        alloc, free = life_of(machine, got, name, "slab")
        assert (alloc.cache, free.cache, alloc.process, free.cpu) == (cache, cache, "insmod", 1)
        assert user in functions(alloc), name
        assert user in functions(free), name


def test_kfree_rcu_is_an_event_before_the_free(machine, got):
    _alloc, asked, free = life_of(machine, got, "late", "slab")
    assert (asked.kind, functions(asked)[1]) == ("kfree_rcu", "use_rcu")
    assert "use_rcu" not in functions(free)


def test_pages_and_areas_are_followed(machine, got):
    for name in ("block", "compound", "given", "bulk_page"):
        alloc, free = life_of(machine, got, name, "page")
        assert "use_pages" in functions(alloc), name
        assert "use_pages" in functions(free), name
        assert any("bulk" in one for one in functions(alloc)[:2]) == (name == "bulk_page")
    alloc, free = life_of(machine, got, "area", "vmalloc")
    assert {"use_vmalloc", "do_one_initcall"} <= {*functions(alloc)} & {*functions(free)}


def test_a_stack_is_the_one_that_linux_unwinds(run, machine, got):
    alloc, _free = life_of(machine, got, "interrupting", "slab")
    _own, *printed = (int(at, 16) for at in re.findall(r"\] frame (\w+)", run.console))
    beyond = functions(alloc).index("use_in_interrupt") + 1
    assert [frame.address for frame in alloc.stack[beyond:]] == printed
    assert "await_interrupt" in functions(alloc)
    assert alloc.stack[beyond - 1].line.file.endswith(("hoard.c", "slab.h"))


def test_the_times_are_those_of_the_return_and_of_the_entry(rec, machine, got):
    alloc, free = life_of(machine, got, "object", "slab")
    with rec.replay() as other:
        other.seek(alloc.time)
        assert (other.regs.rax, other.regs.pc) == (alloc.address, alloc.stack[1].address)
        assert other.allocations(alloc.address)[-1].time == alloc.time
        other.seek(free.time)
        assert (other.regs.rsi, other.name_at(other.regs.pc)) == (free.address, "kmem_cache_free")


def traced(run, got):
    """By allocator and address: whether each event allocates, the size if it says, and the task."""
    lives = defaultdict(list)
    for tid, event, rest in re.findall(r"-(\d+) +\[\d+\] \S+ +\d+: (\w+): (.*)", run.console):
        fields = dict(re.findall(r"(\w+)=(\S+)", rest))
        if "pfn" in fields:
            key = "page", got["memory"][0] + int(fields["pfn"], 16) * 4096
            size = 4096 << int(fields["order"])
        else:
            key, size = ("slab", int(fields["ptr"], 16)), int(fields.get("bytes_req", 0))
        if key[1] >> 63:
            lives[key].append(("alloc" in event, size * ("alloc" in event), int(tid)))
    return lives


def test_every_traced_event_is_found_in_its_order(run, machine, got):
    lives = sorted(traced(run, got).items())
    assert sum(len(events) for _key, events in lives) > 500
    for (allocator, address), events in lives[:: len(lives) // 40]:
        found = [
            (one.kind == "alloc", one.size * (one.kind == "alloc"), one.tid)
            for one in machine.allocations(address)
            if (one.allocator, one.address) == (allocator, address) and one.kind != "kfree_rcu"
        ]
        # Some paths have no tracepoint, so there may be more.
        rest = iter(found)
        assert all(event in rest for event in events), (hex(address), events, found[-20:])
        if allocator == "slab":
            assert all(one[0] != other[0] for one, other in pairwise(found)), hex(address)


def test_a_call_sleeps_and_returns_on_another_cpu(rec):
    _first, there, back = rec.calls("move_to")
    assert (there.cpu, there.args, there.result) == (0, {"cpu": 1}, 101)
    assert (back.cpu, back.args, back.result, back.process) == (1, {"cpu": 0}, 100, "insmod")
    with rec.replay() as machine:
        machine.seek(back.end)
        history = machine.history(300)
    # Linux has already changed stacks when it changes the current task.
    switches = [range(call.time, call.end) for call in history if call.function == "__switch_to"]
    outside = [call for call in history if not any(call.time in span for span in switches)]
    assert {call.tid for call in outside} == {back.tid}
    assert {call.cpu for call in history} == {0, 1}
    assert "__schedule" in [call.function for call in history if call.cpu == 1]


def test_a_trimmed_copy_knows_the_cache_of_an_older_object(run, rec, machine, got, tmp_path, cache):
    alloc, free = life_of(machine, got, "object", "slab")
    rec.trim(tmp_path / "cut.db", alloc.time + 1, free.time + 1)
    (tmp_path / "cut.db").chmod(0o400)

    def ask():
        with backwalk.open(tmp_path / "cut.db", run.kernel) as cut, cut.replay() as replay:
            replay.seek(cut.end)
            return [(one.time, one.cache, one.size) for one in replay.allocations(free.address + 9)]

    assert ask() == [(free.time, "hoard", 200)]
    kept = list(cache.glob("*/allocations-*/*"))
    assert kept
    for path in kept:
        path.write_bytes(path.read_bytes().replace(b"hoard", b"forge"))
    assert ask() == [(free.time, "hoard", 200)]

"""The C codecs, against the formulas of db-schema/README.md and against other libraries."""

import ctypes
import random
import struct
import zlib
from dataclasses import replace
from itertools import accumulate

import pytest
import zstandard
from hypothesis import assume, given
from hypothesis import strategies as st

from rig.codecs import Codecs, Event, Summary, content_of
from rig.log_format import KINDS, Logged, encoded
from rig.stored_ram import page_from

GOLDEN = 0x9E3779B97F4A7C15
REGISTERS = "rax rcx rdx rbx rsp rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15".split()
# More than the size of a BwEventCodec or a BwTrackedPage.
STATE_SIZE = 8192

words = st.integers(0, 2**64 - 1) | st.sampled_from([0, 2**63 - 1, 2**63, 2**64 - 1])
registers = st.lists(words, min_size=16, max_size=16)


@pytest.fixture(scope="module")
def c(tmp_path_factory):
    return Codecs(tmp_path_factory.mktemp("codecs"))


def packed(numbers):
    return struct.pack(f"<{len(numbers)}Q", *numbers)


@st.composite
def logs(draw):
    one = st.builds(
        Logged,
        *(st.sampled_from(KINDS), st.booleans(), st.binary(min_size=4, max_size=4)),
        *(st.integers(0, 2**40), words, words, words, st.integers(0, 300), st.binary()),
        st.sampled_from([0, 0, 1, 7]),
    )
    events = [event.with_fitting_data() for event in draw(st.lists(one, min_size=1, max_size=12))]
    times = accumulate(event.time for event in events)
    return [replace(event, time=time) for event, time in zip(events, times, strict=True)]


def decoded(c, log):
    """The events up to the first that is malformed, and whether they were all of the log."""
    buffer, codec = ctypes.create_string_buffer(log), ctypes.create_string_buffer(STATE_SIZE)
    cursor, event, events = ctypes.c_void_p(ctypes.addressof(buffer)), Event(), []
    end = cursor.value + len(log)
    while cursor.value < end:
        if not c.bw_event_decode(codec, cursor, end, event):
            return events, False
        assert cursor.value <= end
        numbers = event.time, event.rip, event.address, event.value, event.size
        data = ctypes.string_at(event.data, event.size) if event.data else b""
        landmark = event.landmark.to_bytes(4, "little")
        kind = KINDS[event.kind - 1]
        events.append(Logged(kind, event.own_step, landmark, *numbers, data, event.cpu))
    return events, True


@given(logs())
def test_events_are_encoded_and_decoded_as_described(c, events):
    codec, log = ctypes.create_string_buffer(STATE_SIZE), c.array()
    for one in events:
        data = ctypes.create_string_buffer(one.data)
        numbers = one.time, one.rip, one.address, one.value, ctypes.addressof(data), one.size
        rest = int.from_bytes(one.landmark, "little"), KINDS.index(one.kind) + 1, one.own_step
        c.bw_event_encode(codec, Event(*numbers, *rest, one.cpu), log)
    assert content_of(log) == encoded(events, 0)
    assert decoded(c, content_of(log)) == (events, True)


@given(logs(), st.data())
def test_a_cut_log_gives_only_its_whole_events(c, events, data):
    log = encoded(events, 0)
    size = data.draw(st.integers(0, len(log) - 1))
    ends = [len(encoded(events[:count], 0)) for count in range(len(events) + 1)]
    whole = sum(end <= size for end in ends) - 1
    assert decoded(c, log[:size]) == (events[:whole], size in ends)


@given(st.integers(0, 255), st.binary(max_size=80))
def test_whatever_decodes_from_noise_is_a_log(c, first, noise):
    events, _is_whole = decoded(c, bytes([first]) + noise)
    assert decoded(c, encoded(events, 0)) == (events, True)


def folded(register):
    return register * GOLDEN % 2**64 >> 48


@given(registers, words)
def test_a_landmark_is_as_described(c, regs, ignored):
    parts = [folded(register & ~ignored) for register in regs]
    weighted = sum(part * weight for weight, part in enumerate(parts, 1))
    assert c.bw_landmark(packed(regs), ignored) == sum(parts) % 65521 | weighted % 65521 << 16


@given(registers, st.integers(0, 15), words)
def test_two_landmarks_name_the_one_register_that_differs(c, regs, number, value):
    assume((folded(value) - folded(regs[number])) % 65521)
    other = [*regs[:number], value, *regs[number + 1 :]]
    landmarks = (c.bw_landmark(packed(each), 0) for each in (regs, other))
    assert c.bw_landmark_culprit(*landmarks).decode() == REGISTERS[number]


@given(st.binary(min_size=1), st.integers(1, 50), st.data())
def test_a_frame_gives_back_its_bytes_or_nothing(c, piece, repeats, data):
    content = piece * repeats
    frame = c.bytes_of(c.bw_pack(content, len(content)))
    assert zstandard.decompress(frame) == content
    assert not c.bw_unpack(frame, len(frame), len(content) - 1, c.array())
    assert c.bw_unpack(frame, len(frame), len(content), out := c.array(b"before"))
    assert content_of(out) == b"before" + content
    bit = data.draw(st.integers(0, 8 * len(frame) - 1))
    flipped = (int.from_bytes(frame) ^ 1 << bit).to_bytes(len(frame))
    if c.bw_unpack(flipped, len(frame), 1 << 20, out := c.array()):
        assert content_of(out) == content


@given(st.sampled_from([0, 1, 9, 500, 1000, 1001, 4096]), st.integers(0, 2**32))
def test_a_content_gives_back_its_page_in_either_form(c, count, seed):
    chosen, page = random.Random(seed), bytearray(4096)
    for place in chosen.sample(range(chosen.choice([count, 4096])), count):
        page[-1 - place] = chosen.choice([1, 0x7F, 0x80, 0xFF])
    frame = c.bytes_of(c.bw_content_pack(bytes(page), seed % 2))
    data = zstandard.decompress(frame)
    assert (page_from(data), len(data) < 4096) == (page, count <= 1000)
    out = ctypes.create_string_buffer(base := chosen.randbytes(4096), 4096)
    assert c.bw_content_apply(frame, len(frame), out)
    assert int.from_bytes(out.raw) == int.from_bytes(base) ^ int.from_bytes(page)
    for wrong in (data[:63], data + b"?", *[data[:-1]] * (len(data) < 4096)):
        frame = zstandard.compress(wrong)
        assert not c.bw_content_apply(frame, len(frame), out)


@given(st.dictionaries(st.integers(0, 2**28), st.integers(0, 2**32), min_size=1))
def test_a_list_of_pages_gives_back_its_rows_or_nothing(c, versions):
    rows = packed([number for row in versions.items() for number in row])
    stream = c.bytes_of(c.bw_list_pack(c.array(rows, 16)))
    assert zlib.decompress(stream) == rows
    assert content_of(c.bw_list_unpack(stream, len(stream), len(versions)), 16) == rows
    assert not c.bw_list_unpack(stream, len(stream), len(versions) - 1)
    assert not c.bw_list_unpack(stream, len(stream) - 1, len(versions))


@given(st.lists(st.integers(0, 2**32), min_size=5, max_size=5))
def test_a_seal_is_as_described(c, numbers):
    factors = 8191, 131071, 524287, 65537, 257
    link = c.bw_version_link(*numbers[3:])
    seal = c.bw_version_seal(*numbers[:3], link)
    assert seal == (1 + sum(n * f for n, f in zip(numbers, factors, strict=True))) % 8388593


pages = st.sampled_from([0, 0x1000, 0x2000, 2**47, 2**64 - 4096])
uses = st.tuples(pages, st.integers(1, 4))


@given(st.lists(st.tuples(uses, words)), uses, st.integers(0, 4095), st.integers(1, 5000))
def test_a_summary_has_exactly_the_lines_that_were_noted(c, noted, asked, offset, size):
    rows = packed([number for key, lines in noted for number in (sum(key), lines)])
    stored = c.bytes_of(c.bw_summary_encode(Summary((1, 2, 3), c.array(rows, 16))))
    summary = Summary(pages=c.array(each=16))
    assert not c.bw_summary_decode(c.array(stored[:-1]), summary)
    assert c.bw_summary_decode(c.array(stored), summary)
    assert summary.outside_words[:4] == [1, 2, 3, 0]
    wanted = range(offset // 64, (min(offset + size, 4096) - 1) // 64 + 1)
    expected = any(lines >> line & 1 for key, lines in noted if key == asked for line in wanted)
    assert c.bw_summary_has(summary, asked[1], asked[0] + offset, size) == expected


def mix(word, index):
    product = (word ^ (index + 1) * GOLDEN % 2**64) * GOLDEN
    return product % 2**64 ^ product >> 64


def page_as_marked(page):
    halves = struct.unpack("<1024I", page)
    flags = {at: half for at, half in enumerate(halves) if half & ~0x3F7FD5 == 2}
    blurred = (half & ~0x138D5 if at in flags else half for at, half in enumerate(halves))
    hashes = (
        sum(mix(word, at) for at, word in enumerate(struct.unpack("<512Q", content)) if word)
        for content in (page, struct.pack("<1024I", *blurred))
    )
    listed = [at << 22 | half for at, half in flags.items()] * (len(flags) <= 256)
    return *(one % 2**64 for one in hashes), listed


halves = st.integers(0, 2**32 - 1) | st.integers(0, 2**22).map(lambda bits: bits & 0x3F7FD5 | 2)
runs = st.tuples(st.integers(0, 1023), st.sampled_from([1, 2, 300]), halves | st.just(0))


@given(st.lists(runs, max_size=6))
def test_a_tracked_page_is_marked_as_described_after_each_change(c, changes):
    tracked, page = ctypes.create_string_buffer(STATE_SIZE), bytearray(4096)
    for at, count, half in changes:
        page[4 * at : 4 * (at + count)] = half.to_bytes(4, "little") * min(count, 1024 - at)
        c.bw_track_page(tracked, bytes(page))
        c.bw_mark_add_page(mark := c.array(), 7, tracked)
        exact, blurred, listed = page_as_marked(page)
        layout = f"<4Q{len(listed)}I"
        assert content_of(mark) == struct.pack(layout, 7, exact, blurred, len(listed), *listed)

"""Memory traces, against labelled instructions, single steps, watchpoints and RAM."""

import subprocess
import sys
from contextlib import closing
from io import BytesIO
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import backwalk
from backwalk import StopReason, Trigger
from backwalk.analysis.trace import batches, parquet, tracing
from backwalk.engine.client import Engine
from rig.command import backwalk as command
from rig.command import output_of
from rig.kernels import recorded
from rig.traces import differing_bytes

LOW, EDGE, CODE = 0x40000000, 0x40001000, 0x40004000
WORD = 0x1122334455667788
TRAP_FLAG = 1 << 8
SMALL_RAM, LINUX_RAM = 32 << 20, 256 << 20


def frame_of(vaddr):
    return 0x202000 + 0x2000 * (vaddr - LOW >> 12) + vaddr % 4096


def counting(first, size):
    return int.from_bytes(bytes(range(first, first + size)), "little")


def rows_of(table, *names):
    return list(zip(*(table[name].to_pylist() for name in names), strict=True))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return recorded("accesses", 4, tmp_path_factory.mktemp("trace"), "-vga", "none")


@pytest.fixture(scope="module")
def recording(run):
    with backwalk.open(run.path) as opened:
        yield opened


@pytest.fixture(scope="module")
def start(run, recording):
    with recording.replay() as machine:
        return run.run_to(recording, machine, "guest_main")


@pytest.fixture(scope="module")
def everything(recording, start):
    return recording.trace(start, access="rwx", by="all").read_all()


@pytest.fixture(scope="module")
def made_at(run, everything):
    def rows(label, accesses="rw", by="cpu"):
        found = everything.filter(pc.field("rip") == run.symbols[f"at_{label}"]).to_pylist()
        return [row for row in found if row["access"] in accesses and row["by"] == by]

    return rows


@pytest.fixture(scope="module")
def busy_span(busy):
    with backwalk.open(busy.path) as recording, recording.replay() as machine:
        return busy.run_to(recording, machine, "guest_main"), recording.end


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("first_touch", [("r", LOW, 8, 0), ("w", LOW, 8, 5)]),
        ("byte", [("w", LOW + 1, 1, 0x88)]),
        ("signed", [("r", LOW + 1, 1, 0x88)]),
        ("across", [("w", EDGE - 3, 3, 0x667788), ("w", EDGE, 5, 0x1122334455)]),
        ("across_read", [("r", EDGE - 1, 1, 0x66), ("r", EDGE, 3, 0x334455)]),
        ("swapped", [("w", LOW + 8, 4, 0x88776655)]),
        ("locked", [("r", LOW + 8, 4, 0x88776655), ("w", LOW + 8, 4, 0x88776656)]),
        (
            "pair",
            [
                *(("r", LOW + 16, 8, 0), ("r", LOW + 24, 8, 0)),
                *(("w", LOW + 16, 8, 1), ("w", LOW + 24, 8, 2)),
            ],
        ),
        (
            "vector",
            [
                ("w", EDGE - 12 + at, size, counting(at, size))
                for at, size in [(0, 8), (8, 4), (12, 4), (16, 8), (24, 8)]
            ],
        ),
        ("extended", [("w", LOW + 64, 8, 1 << 63), ("w", LOW + 72, 2, 0x3FFF)]),
        ("again", [("r", LOW + 0x3000, 8, 0), ("w", LOW + 0x3000, 8, 1)]),
    ],
)
def test_an_instruction_has_exactly_its_accesses(made_at, label, expected):
    rows = made_at(label)
    assert [(row["access"], row["vaddr"], row["size"], row["value"]) for row in rows] == expected
    assert [row["paddr"] for row in rows] == [frame_of(row["vaddr"]) for row in rows]
    assert len({row["time"] for row in rows}) == 1


def test_each_iteration_of_a_rep_is_a_step(made_at):
    rows = made_at("repeated", "wx")
    assert [(row["time"] - rows[0]["time"], row["access"]) for row in rows] == [
        (step, access) for step in range(3) for access in "xw"
    ]
    assert [(row["vaddr"], row["value"]) for row in rows[1::2]] == [
        (LOW + 0x100 + 8 * step, WORD) for step in range(3)
    ]


def test_saved_vector_state_is_written_and_read_back(made_at):
    written, read = (
        {row["vaddr"]: row["value"] for row in made_at(*how)}
        for how in [("saved", "w"), ("restored", "r")]
    )
    area = EDGE - 256
    for found in (written, read):
        assert [found[area + at] for at in (160, 168, 576, 584)] == [
            counting(at, 8) for at in (0, 8, 16, 24)
        ]


def test_a_delivery_pushes_its_frame_in_the_step_that_causes_it(run, recording, made_at):
    with recording.replay() as machine:
        for label, pushed, length in [("interrupt", 5, 2), ("faulting", 6, 0)]:
            rows = made_at(label, "w")[:pushed]
            machine.seek(rows[0]["time"] + 1)
            stack = machine.regs.rsp
            assert {row["time"] for row in rows} == {machine.time - 1}
            assert [row["vaddr"] for row in rows] == [stack + 8 * n for n in range(pushed)][::-1]
            assert rows[4]["value"] == run.symbols[f"at_{label}"] + length
    [store] = made_at("faulting", "w")[6:]
    assert (store["vaddr"], store["value"]) == (LOW + 0x2000, 1)


def test_the_mmu_and_dma_have_rows_in_their_places(run, everything):
    step = everything.filter(pc.field("rip") == run.symbols["at_again"])
    assert rows_of(step, "access", "by") == [("x", "cpu"), ("r", "cpu"), ("w", "mmu"), ("w", "cpu")]
    entry = run.reports["entries"] + 3 * 8
    assert rows_of(step, "vaddr", "paddr", "size", "value")[2] == (None, entry, 8, 0x208163)
    by_dma = everything.filter((pc.field("by") == "dma") & (pc.field("paddr") >= 0x202200))
    written = b"".join(v.to_bytes(n, "little") for v, n in rows_of(by_dma, "value", "size"))
    assert (written, by_dma["paddr"][0].as_py()) == (b"QEMU" + bytes(8), 0x202200)


def test_an_instruction_across_pages_is_fetched_from_both_frames(everything):
    rows = everything.filter(pc.field("rip") == CODE + 0xFFE)
    rows = rows.filter(pc.field("access") == "x")
    assert rows_of(rows, "vaddr", "paddr", "size", "value") == [
        (CODE + 0xFFE, frame_of(CODE + 0xFFE), 2, 0xB848),
        (CODE + 0x1000, frame_of(CODE + 0x1000), 8, WORD),
    ]


def test_one_engine_traces_the_fetches_of_each_page_in_turn(run, recording, start, everything):
    fetches = everything.filter(pc.field("access") == "x")
    pages = [vaddr & -4096 for vaddr in fetches["vaddr"].to_pylist()]
    assert {CODE, CODE + 0x1000} < set(pages)
    with closing(Engine(run.path)) as engine:
        for page in sorted(set(pages)):
            pieces = recording.trace(start, access="x", ranges=[(page, 4096)]).pieces()
            found = [batch for piece in pieces for batch in batches.batches_of(engine, piece)]
            assert pa.Table.from_batches(found).equals(fetches.filter([p == page for p in pages]))


@pytest.mark.parametrize("where", ["firmware", "kernel"])
def test_rows_agree_with_single_steps(busy, busy_span, where):
    guarded = range(busy.symbols["guarded"], busy.symbols["guarded"] + 8)
    first = 0 if where == "firmware" else busy_span[0] + 3000
    with backwalk.open(busy.path) as recording, recording.replay() as machine:
        rows = recording.trace(first, first + 1500, "rwx").read_all().to_pylist()
        steps = {time: list(its) for time, its in groupby(rows, lambda row: row["time"])}
        assert len(steps) > 1400
        for time, its in steps.items():
            machine.seek(time)
            regs, written = machine.regs, set()
            assert (its[0]["rip"], its[0]["cr3"]) == (regs.rip, regs.cr3)
            # A debug trap is delivered once RIP has moved on.
            trapped = regs.rflags & TRAP_FLAG or any(row["vaddr"] in guarded for row in its)
            assert trapped or {row["rip"] for row in its} == {regs.rip}
            fetched = [row for row in its if row["access"] == "x"]
            if fetched:
                code = b"".join(row["value"].to_bytes(row["size"], "little") for row in fetched)
                assert (fetched[0]["vaddr"], code) == (regs.pc, machine.disassemble()[0].code)
            for row in its:
                held = machine.peek(row["paddr"], row["size"], physical=True)
                if row["access"] == "w":
                    written.add(row["paddr"])
                elif held and row["paddr"] not in written:
                    assert row["value"] == int.from_bytes(held, "little"), row


@pytest.mark.parametrize(("access", "reason"), [("r", StopReason.READ), ("w", StopReason.WRITE)])
def test_a_range_has_the_steps_that_a_watchpoint_sees(busy, busy_span, access, reason):
    watched, times = (busy.symbols["ticks" if access == "r" else "guarded"], 8), []
    with backwalk.open(busy.path) as recording, recording.replay() as machine:
        machine.seek(busy_span[0])
        while machine.run(recording.end, Trigger(reason, *watched)).reason is reason:
            times.append(machine.time - 1)
        found = recording.trace(*busy_span, access, [watched]).read_all()
    assert found["time"].unique().to_pylist() == times
    assert len(times) > 5


def test_no_row_depends_on_blocks_or_batches(busy, busy_span, monkeypatch):
    with backwalk.open(busy.path) as recording:
        trace = recording.trace(*busy_span, "rwx", by="all")
        expected = trace.read_all()
        monkeypatch.setattr(batches, "BATCH_ROWS", 97)
        with closing(Engine(busy.path)) as engine:
            engine.scramble(5)
            pieces = trace.pieces()
            found = [batch for piece in pieces for batch in batches.batches_of(engine, piece)]
    assert pa.Table.from_batches(found).equals(expected)
    assert len(found) > expected.num_rows / 200


@pytest.mark.parametrize("physical", [False, True])
@pytest.mark.parametrize("access", ["r", "w", "x"])
def test_ranges_pick_the_rows_that_overlap_them(busy, busy_span, access, physical):
    near = [0x200004, 0x204000] if physical else [LOW + 4, LOW + 0x3000]
    ranges = [(near[0], 1), (near[1], 2), (busy.symbols["on_nmi"], 9), (busy.symbols["nmis"], 1)]
    with backwalk.open(busy.path) as recording:
        whole = recording.trace(*busy_span, access).read_all()
        found = recording.trace(*busy_span, access, ranges, physical=physical).read_all()
    rows = rows_of(whole, "paddr" if physical else "vaddr", "size")
    wanted = [any(-size < at - first < n for first, n in ranges) for at, size in rows]
    assert found.equals(whole.filter(wanted))
    assert 0 < found.num_rows < whole.num_rows


def test_only_the_intervals_that_touch_a_range_are_replayed(busy):
    with backwalk.open(busy.path) as recording:
        trace = recording.trace(access="w", ranges=[(LOW + 0x3000, 4096)])
        assert trace.pieces() == []
        assert trace.read_all().schema == trace.schema


def test_an_address_space_has_its_own_rows(run, recording, start, everything):
    other = run.reports["other"]
    found = recording.trace(start, cr3=other | 0x18, access="rwx", by="all").read_all()
    assert found.equals(everything.filter(pc.field("cr3") == other))
    mine = recording.trace(cr3=other, ranges=[(LOW, 4096)]).read_all()
    assert rows_of(mine, "rip", "paddr", "value") == [(run.symbols["at_elsewhere"], 0x20E000, 9)]


def test_the_writes_give_the_ram_at_the_end(busy, busy_span):
    with backwalk.open(busy.path) as recording:
        for by, is_whole in [("all", True), ("cpu,dma", False), ("cpu,mmu", False)]:
            writes = recording.trace(*busy_span, "w", by=by)
            assert (not differing_bytes(recording, writes, *busy_span, SMALL_RAM)) == is_whole


def check_on_linux(linux, tmp_path, since, steps):
    with backwalk.open(linux.path) as recording:
        start = recording.console_times()[recording.console().index(since)] if since else 0
        end = min(start + steps, recording.end)
        options = "--from", start, "--to", end, "--access", "w", "--by", "all"
        output_of("trace", linux.path, "-o", tmp_path / "writes.parquet", *options)
        file = pq.ParquetFile(tmp_path / "writes.parquet")
        assert file.metadata.num_rows > 1_000_000
        assert not differing_bytes(recording, file.iter_batches(), start, end, LINUX_RAM)


@pytest.mark.long
def test_the_writes_give_the_ram_at_the_end_on_linux(linux, tmp_path):
    check_on_linux(linux, tmp_path, b"Run /init", 15_000_000)


@pytest.mark.long
def test_and_so_do_those_of_a_whole_boot(linux, tmp_path):
    check_on_linux(linux, tmp_path, None, 2**62)


def test_the_file_has_the_rows_that_python_gets(busy, busy_span, tmp_path):
    path, (start, end) = tmp_path / "all.parquet", busy_span
    options = "--from", start, "--access", "RWX", "--by", "cpu, mmu", "--by", "dma"
    assert "rows to" in command("trace", busy.path, "-o", path, *options).stderr
    with backwalk.open(busy.path) as recording:
        trace = recording.trace(start, end, "rwx", by="all")
        expected = pa.table(trace)
        assert trace.count() == expected.num_rows
        file = pq.ParquetFile(path)
        in_words = trace.schema.set(7, pa.field("access", pa.string()))
        in_words = in_words.set(8, pa.field("by", pa.string()))
        assert file.num_row_groups > 15
        assert file.read().cast(in_words).equals(expected.cast(in_words))
        assert file.schema_arrow == trace.schema
        late = pq.read_table(path, filters=[("time", ">=", end - 10)])
        assert late.num_rows == recording.trace(end - 10, end, "rwx", by="all").count() > 0
        first = path.read_bytes()
        assert trace.write(path, jobs=1) == expected.num_rows
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (first, 0o600)


def test_a_file_may_have_groups_of_any_size_which_wait_on_the_disk(
    recording, start, tmp_path, monkeypatch
):
    monkeypatch.setattr(parquet, "GROUP_ROWS", 1)
    monkeypatch.setattr(tracing, "_MOST_BYTES_OF_WAITING_PIECE", 1)
    path = tmp_path / "small.parquet"
    for by in ("all", "mmu,dma"):
        trace = recording.trace(start, access="rwx", by=by)
        trace.write(path)
        file = pq.ParquetFile(path)
        assert file.read().to_pylist() == trace.read_all().to_pylist() != []
        for number in range(file.num_row_groups):
            stated = file.metadata.row_group(number).column(0).statistics
            times = file.read_row_group(number)["time"].to_pylist()
            assert (stated.min, stated.max) == (min(times), max(times))
    assert list(tmp_path.iterdir()) == [path]


def test_no_byte_of_the_file_depends_on_blocks(busy, busy_span, monkeypatch):
    monkeypatch.setattr(parquet, "GROUP_ROWS", 3000)
    with backwalk.open(busy.path) as recording, closing(Engine(busy.path)) as engine:
        piece = max(recording.trace(*busy_span).pieces(), key=lambda piece: len(piece.span))
        first = parquet.encode_piece(engine, piece, BytesIO)
        engine.scramble(5)
        second = parquet.encode_piece(engine, piece, BytesIO)
    assert (first.groups, first.chunks.getvalue()) == (second.groups, second.chunks.getvalue())
    assert len(first.groups) > 1


def test_a_range_may_start_at_a_symbol(calls):
    with backwalk.open(calls.path, calls.kernel) as recording:
        address = recording.symbols.address_of("guest_main")
    asked = "trace", calls.path, "--count", "--access", "x", "--symbols", calls.kernel, "--range"
    assert output_of(*asked, "guest_main+1") == output_of(*asked, f"{address:x}+1") == "1\n"


def test_the_command_takes_ranges_and_may_find_nothing(run, recording, tmp_path):
    expected = recording.trace(ranges=[(LOW + 8, 4), (EDGE, 4096)]).count()
    ranges = "--range", "40000008+0x4", "--range", "0x40001000 + 4K"
    assert output_of("trace", run.path, "--count", *ranges) == f"{expected}\n"
    output_of("trace", run.path, "-o", tmp_path / "none.parquet", "--from", 7, "--to", 7)
    empty = pq.read_table(tmp_path / "none.parquet")
    assert (empty.num_rows, empty.schema) == (0, batches.SCHEMA)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "either -o FILE or --count"),
        ("-o RECORDING", "is no Parquet file, so it is left alone"),
        ("-o /nowhere/out.parquet", "No such file or directory"),
        ("--count --range 1000", "give ADDRESS+SIZE"),
        ("--count --range ffffffffffffffff+2", "has 1 to 1 bytes"),
        ("--count --access read", "an access is r, w, x"),
        ("--count --by gpu", "not by 'gpu'"),
        ("--count --by mmu --access r", "only writes"),
        ("--count --by dma --range 1000+1", "no virtual address"),
    ],
)
def test_a_trace_that_makes_no_sense_is_refused(run, arguments, cause):
    done = command("trace", run.path, *arguments.replace("RECORDING", str(run.path)).split())
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr


def test_a_divergence_leaves_the_earlier_file_as_it_was(forged, tmp_path):
    (tmp_path / "out").mkdir()
    (path := tmp_path / "out" / "trace.parquet").write_bytes(b"PAR1 earlier")
    done = command("trace", forged[0].path, "-o", path)
    assert (done.returncode, "diverged" in done.stderr) == (2, True)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"PAR1 earlier"]


def test_without_pyarrow_the_message_names_the_extra(run):
    script = "import sys; sys.modules['pyarrow'] = None; from backwalk.cli import main; main()"
    arguments = sys.executable, "-c", script, "trace", run.path, "--count"
    done = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert done.stderr == "backwalk: a trace needs pyarrow: pip install 'backwalk[all]'\n"

"""What the stale-TLB finder, the index's questions and the timeline cost. It prints Markdown."""

import argparse
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from machines import BACKWALK, BENCH, Guest, record
from measuring import Samples, phases_of, print_table, seconds_for, seconds_to_run

import backwalk
import linux_guest
from builder.guests import build_kernel

sys.path.append(str(BENCH.parent / "tests"))

from rig.browser import chromium

JOBS = "story=1 jobs=hash:1,fork:100,mmap:50,age:50"
STORY_PAGE = 0x200000000
REPEATS = 15
# Zooms in and pans for 120 frames. Reading a pixel makes the browser finish each drawing.
FRAMES = """
    const costs = [];
    for (let frame = 0; frame < 120; frame++) {
      const started = performance.now();
      view.zoom(0.97, view.start + view.span / 3);
      draw();
      for (const id of ["plots", "lanes"]) element(id).getContext("2d").getImageData(0, 0, 1, 1);
      costs.push((performance.now() - started) / 1000);
    }
    return costs;
"""

report = partial(print, file=sys.stderr)


def steps_of(path: Path) -> int:
    with backwalk.open(path) as recording:
        return recording.end


def changes_in(path: Path) -> int:
    with closing(sqlite3.connect(path)) as db:
        return int(db.execute("SELECT count(*) FROM pte_changes").fetchone()[0])


def record_linux(folder: Path) -> None:
    guest = Guest(folder)
    phases_of(*record(folder / "boot.db"), *guest.machine())
    phases_of(*record(folder / "base.db"), *guest.machine(JOBS))
    boot, base = steps_of(folder / "boot.db"), steps_of(folder / "base.db")
    rounds = round((10 * base - boot) / (base - boot))
    phases_of(*record(folder / "long.db"), *guest.machine(f"{JOBS} rounds={rounds}"))
    example = BENCH.parent / "examples" / "forgotten-flush"
    guest.initrd = (
        linux_guest.prepare_other(guest.kernel.parent, example, folder / "bug") / "initrd.cpio"
    )
    seconds_to_run(*record(folder / "bug.db"), *guest.machine())


def stale_table(folder: Path, rounds: int) -> None:
    samples = Samples()
    titles = {"base": "a boot and the workloads", "bug": "a boot and a forgotten flush"}
    for _ in range(rounds):
        for name in titles:
            for command in ("verify", "stale"):
                seconds = seconds_to_run(BACKWALK, command, folder / f"{name}.db")
                samples.add([(f"{name} {command}", seconds)], report)
    print_table(
        ["", "`verify`", "`stale` against that"],
        [
            [title, samples.of(f"{name} verify"), samples.ratio(f"{name} stale", f"{name} verify")]
            for name, title in titles.items()
        ],
    )


def questions_of(recording: backwalk.Recording) -> dict[str, Callable[[], object]]:
    """All are about the story, which runs once in each recording, so the answers are alike."""
    [story] = [p for p in recording.processes() if p.name == "story" and p.parent == 1]
    first, *_, last = recording.pte_history(STORY_PAGE, pid=story.pid)
    written = recording.when_set(STORY_PAGE, "D", pid=story.pid) or last
    frame, span, pid = written.new & 0xF_FFFF_FFFF_F000, (first.time, last.time), story.pid
    return {
        "`pte_history`": partial(recording.pte_history, STORY_PAGE),
        "`pte_history` by pid": partial(recording.pte_history, STORY_PAGE, pid=pid),
        "`when_set`": partial(recording.when_set, STORY_PAGE, "D"),
        "`entry_history`": partial(recording.entry_history, first.entry, *span),
        "`mappings` by pid": partial(recording.mappings, frame, pid=pid),
        "`working_set`": partial(recording.working_set, *span),
        "`address_space`": partial(recording.address_space, last.time, pid=pid, user=True),
        "`space_diff`": partial(recording.space_diff, *span, pid=pid, user=True),
    }


def size_of(answer: object) -> int:
    return len(answer) if isinstance(answer, list) else 1


def questions_table(folder: Path, rounds: int) -> None:
    samples, paths = Samples(), {name: folder / f"{name}.db" for name in ("base", "long")}
    with ExitStack() as stack:
        symbols = linux_guest.prepare() / "vmlinux"
        asked = {
            name: questions_of(stack.enter_context(backwalk.open(path, symbols)))
            for name, path in paths.items()
        }
        for title in [*asked["base"]] * rounds:
            for name, questions in asked.items():
                seconds = statistics.median(seconds_for(questions[title]) for _ in range(REPEATS))
                samples.add([(f"{name} {title}", seconds)], report)
        rows = [
            [
                title,
                " and ".join(str(size_of(questions[title]())) for questions in asked.values()),
                samples.of(f"base {title}", " ms", 1e3),
                samples.ratio(f"long {title}", f"base {title}"),
            ]
            for title in asked["base"]
        ]
    sizes = [f"{steps_of(path):,} steps, {changes_in(path):,} changes" for path in paths.values()]
    print_table(["", "rows in the answers", sizes[0], f"{sizes[1]}, against that"], rows)


def record_ageing(path: Path, changes: int) -> list[str | Path]:
    """Returns the arguments that give its page and its symbols."""
    kernel, guests = path.with_suffix(".elf"), BENCH.parent / "tests" / "guests"
    flags = "-m64", "-DPAGING=4", f"-DROUNDS={changes // 2}"
    build_kernel([guests / "ageing.c", guests / "boot.S"], kernel, *flags)
    machine = "-m 32 -nic none -display none -serial null -device isa-debug-exit,iobase=0xf4"
    command = [*record(path), "-kernel", str(kernel), *machine.split()]
    subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return ["40000000", "--symbols", kernel]


def record_protecting(path: Path, changes: int) -> list[str | Path]:
    """On Linux, each change also has its caller and its process looked up."""
    sources = BENCH / "protecting"
    guest = linux_guest.prepare_other(linux_guest.prepare(), sources, path.with_suffix(""))
    files = "-kernel", guest / "bzImage", "-initrd", guest / "initrd.cpio"
    line = f"quiet panic=-1 cryptomgr.notests changes={changes}"
    machine = "-m 256 -nic none -display none -serial null -no-reboot".split()
    seconds_to_run(*record(path), *files, "-append", line, *machine)
    return ["200000000", "--symbols", guest / "vmlinux"]


def timeline_table(folder: Path, rounds: int) -> None:
    samples = Samples()
    commands: dict[str, tuple[list[str | Path], Path]] = {}
    for guest, make in (("a bare kernel", record_ageing), ("Linux", record_protecting)):
        for changes in (1_000, 100_000):
            path = folder / f"timeline{len(commands)}.db"
            arguments = make(path, changes)
            seconds_to_run(BACKWALK, "index", path)
            command = [BACKWALK, "timeline", path, *arguments]
            commands[f"{changes:,}, {guest}"] = command, path.with_suffix(".html")
    with chromium() as browser:
        for title, (command, page) in [*commands.items()] * rounds:
            found = {"make": seconds_to_run(*command, "-o", page)}
            found["load"] = seconds_for(partial(browser.get, page.as_uri()))
            frames = browser.execute_script(FRAMES)
            found |= {"frame": statistics.median(frames), "worst": max(frames)}
            samples.add(((f"{title} {name}", value) for name, value in found.items()), report)
    print_table(
        ["changes", "making the page", "loading it", "a frame, median", "the slowest frame"],
        [
            [
                title,
                samples.of(f"{title} make"),
                *(samples.of(f"{title} {x}", " ms", 1e3) for x in ("load", "frame", "worst")),
            ]
            for title in commands
        ],
    )


TABLES = {"stale": stale_table, "questions": questions_table, "timeline": timeline_table}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=TABLES, help="print one table")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="reuse the recordings there")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = (arguments.keep or Path(name)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        if arguments.only != "timeline" and not (folder / "bug.db").exists():
            record_linux(folder)
        for table in [arguments.only] if arguments.only else TABLES:
            TABLES[table](folder, arguments.rounds)


if __name__ == "__main__":
    main()

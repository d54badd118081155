"""Measures the heap's working set in each phase of phases.c, and checks it against smaps."""

import argparse
import re
import sys

import backwalk

HEAP = range(0x200000000, 0x200400000)


def heap_kib(pages: list[backwalk.UsedPage]) -> int:
    return sum(page.size for page in pages if page.vaddr in HEAP) // 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording")
    parser.add_argument("vmlinux")
    arguments = parser.parse_args()
    with backwalk.open(arguments.recording, arguments.vmlinux) as rec, rec.replay() as machine:
        [worker] = [process for process in rec.processes() if process.name == "phases"]
        reported = [int(kib) for kib in re.findall(rb"smaps: (\d+) kB", rec.console())]
        agreed = bool(reported)
        print(f"{'from':>12}{'until':>12}{'smaps':>8}{'A bits':>8}{'used':>8}  (KiB)")
        machine.seek(worker.start)
        for smaps in reported:
            # A phase lasts from the clearing of the bits until they are read.
            machine.run_to("clear_refs_write")
            start = machine.time
            machine.run_to("pid_smaps_open")
            by_bits = heap_kib(rec.working_set(start, machine.time, pid=worker.pid))
            used = heap_kib(rec.working_set(start, machine.time, pid=worker.pid, exact=True))
            print(f"{start:>12}{machine.time:>12}{smaps:>8}{by_bits:>8}{used:>8}")
            agreed &= by_bits == smaps
    print("the A bits agree with smaps" if agreed else "the A bits DIFFER from smaps")
    return 0 if agreed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except backwalk.Error as error:
        sys.exit(f"measure.py: {error}")

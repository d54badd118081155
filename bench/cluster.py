"""What a Dask cluster costs, and the figures that say how far it scales. It prints Markdown."""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from machines import BACKWALK, BENCH, Guest, record
from measuring import Samples, phases_of, print_table, seconds_to_run

from backwalk.jobs.cluster import parcels
from backwalk.store import Store

sys.path.append(str(BENCH.parent / "tests"))

from rig.cluster import cluster_in

JOBS = "jobs=hash:1,fork:300,mmap:200,age:300 rounds=3"
LENGTHS = (8, 32, 128)


def parcel_costs(store: Store) -> Iterator[tuple[str, float]]:
    """Of a few parcels that end with the recording, when RAM is at its fullest."""
    for length in LENGTHS:
        sizes, seconds = [], []
        for stop in store.intervals[: length - 1 : -length][:3]:
            started = time.perf_counter()
            sizes.append(len(parcels.pack(store, range(stop - length, stop))))
            seconds.append(time.perf_counter() - started)
        if sizes:
            yield f"bytes {length}", statistics.mean(sizes)
            yield f"packing {length}", statistics.mean(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, samples = parser.parse_args().rounds, Samples()
    report = partial(print, file=sys.stderr)
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "run.db")
        phases_of(*record(path), *Guest(Path(name)).machine(JOBS))
        with closing(Store(path)) as store, cluster_in(Path(name), workers=2) as cluster:
            ways = {"-j1": ["-j1"], "-j2": ["-j2"], "cluster": ["--scheduler", cluster.address]}
            for _ in range(rounds):
                samples.add(parcel_costs(store), report)
                for way, options in ways.items():
                    samples.add([(way, seconds_to_run(BACKWALK, "verify", path, *options))], report)
            intervals, size = len(store.intervals), path.stat().st_size
    print_table(
        ["intervals in a parcel", "its size", "for each interval", "packing it"],
        [
            [
                str(length),
                samples.of(f"bytes {length}", " MB", 1e-6),
                samples.of(f"bytes {length}", " MB", 1e-6 / length),
                samples.of(f"packing {length}"),
            ]
            for length in LENGTHS
            if length < intervals
        ],
    )
    print_table(
        ["`verify`", "`-j1`", "`-j2`", "two workers on loopback"],
        [[f"{intervals} intervals, {size / 1e6:.0f} MB", *map(samples.of, ways)]],
    )


if __name__ == "__main__":
    main()

"""Makes a recording from the lab look as if its host had been many times faster."""

import sqlite3
from contextlib import closing
from dataclasses import replace

from backwalk.store.tables import versions

from .log_format import read_interval, write_interval

_RENUMBER = """
    CREATE TEMP TABLE joined AS SELECT page, (checkpoint + {factor} - 1) / {factor} AS number,
        content, max(checkpoint) FROM page_versions GROUP BY 1, 2;
    DELETE FROM page_versions;
    INSERT INTO page_versions SELECT page, number, content, 0 FROM joined;
    DELETE FROM checkpoints WHERE id % {factor} AND id < {last};
    UPDATE checkpoints SET id = -((id + {factor} - 1) / {factor});
    UPDATE checkpoints SET id = -id;
    DELETE FROM untimed_chunks;
"""


def _joined_log(path, intervals):
    log = []
    for interval in intervals:
        start = log[-1].time + 1 if log else 0
        events = read_interval(path, interval, "untimed_chunks")
        log += [replace(event, time=start + event.time) for event in events]
    return log


def join_intervals(path, factor):
    """Of an untimed recording, keep only every nth checkpoint and the last.

    Times stay the same. Digests do not, since a replay takes over the hardware's hidden bits at
    each checkpoint.
    """
    with closing(sqlite3.connect(path)) as db:
        [(last,)] = db.execute("SELECT max(id) FROM checkpoints")
        logs = [_joined_log(path, range(last)[at : at + factor]) for at in range(0, last, factor)]
        db.executescript(_RENUMBER.format(factor=factor, last=last))
        for number in range(len(logs) + 1):
            query = "SELECT page, content FROM page_versions WHERE checkpoint = ?"
            listed = versions.pack_list(db.execute(query, [number]))
            db.execute("UPDATE checkpoints SET pages = ? WHERE id = ?", [listed, number])
        versions.reseal(db)
        db.commit()
    for interval, log in enumerate(logs):
        write_interval(path, interval, log, "untimed_chunks")

"""What 1,000 jobs cost a tick, and how soon a due job starts under `conway up`."""

import json
import os
import statistics
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from conway.context import Runtime
from conway.schedule import launch
from conway.settings.home import Home
from conway.tasks import app, ingest, recovery, standstill
from tests.support.harness import Conway, until
from tests.support.in_process import job, routine, write_jobs

JOBS = 1000
PAST_RUNS = 200_000
ZONES = ("Europe/Berlin", "America/New_York", "Pacific/Auckland", "UTC")


def sleepers():
    """Jobs of every kind, none of which is due for months."""
    month = (datetime.now().month + 5) % 12 + 1
    kinds = [
        lambda n: {"kind": "cron", "expr": f"{n % 60} {n % 24} 1 {month} *", "tz": ZONES[n % 4]},
        lambda n: {"kind": "every", "every": f"{100 + n % 50}d"},
        lambda n: {"kind": "at", "at": f"{datetime.now().year + 2}-01-01T08:00"},
    ]
    return [job(f"job-{n}", schedule=kinds[n % 3](n)) for n in range(JOBS)]


def milliseconds(work):
    started = time.perf_counter()
    work()
    return round((time.perf_counter() - started) * 1000, 3)


def ticks(conway):
    write_jobs(conway, *sleepers())
    os.environ.clear()
    os.environ.update(conway.env)
    rt = app.rt = Runtime(Home(conway.home))
    rt.journal.run(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?) "
        "INSERT INTO job_runs (job, slot, outcome) SELECT 'job-' || (i % ?), i, 'done' FROM n",
        PAST_RUNS, JOBS,
    )  # fmt: skip
    loading = milliseconds(lambda: launch.tick(rt))

    def whole_tick():
        """All that the worker does each second, but for the broker's part."""
        recovery.sweep(rt)
        standstill.review(rt)
        app.start_steps()
        ingest.due(rt)
        ingest.ingest(rt, "jobs")

    whole_tick()
    written = rt.journal.value("SELECT total_changes()")
    idle = sorted(milliseconds(whole_tick) for _ in range(1000))
    written = rt.journal.value("SELECT total_changes()") - written
    firing = milliseconds(lambda: launch.tick(rt, time.time() + 4 * 366 * 86400))
    return {
        "jobs": rt.journal.value("SELECT count(*) FROM jobs"), "load_ms": loading,
        "idle_tick_ms": {"median": statistics.median(idle), "p99": idle[989]}, "idle_rows_written": written,
        "all_due_ms": firing, "all_due_tasks": rt.journal.value("SELECT count(*) FROM tasks"),
    }  # fmt: skip


def lateness(conway, count=20):
    """From a slot until its task is in the journal. The slots fall on every part of the tick's second."""
    conway.up()
    slots = [datetime.fromtimestamp(time.time() + 4 + n * 0.35, UTC).isoformat() for n in range(count)]
    due = [routine(conway, f"at-{n}", "true", schedule={"kind": "at", "at": slot}) for n, slot in enumerate(slots)]
    write_jobs(conway, *sleepers(), *due)
    sql = "SELECT created_at - slot FROM job_runs JOIN tasks ON tasks.id = task_id"
    until(lambda: time.sleep(0.5) or len(conway.sql(sql)) == count)
    late = [row[0] for row in conway.sql(sql)]
    return {"late_s": {"median": round(statistics.median(late), 3), "max": round(max(late), 3)}}


def main():
    found = {}
    for measure in (lateness, ticks):
        with tempfile.TemporaryDirectory() as folder, closing(Conway(Path(folder))) as conway:
            found |= measure(conway)
    print(json.dumps(found))


if __name__ == "__main__":
    main()

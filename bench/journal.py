"""Each page and reading command over a journal of 1,000,000 steps: `python -m bench.journal [STEPS]`.

Times are milliseconds of query and rendering, inside one process, so they leave out Python's start-up.
`first` is the first call, which also compiles templates and imports; `median` is of the calls after it.
`cpu` is the mean processor time of them all, which a busy machine distorts less.
"""

import json
import os
import random
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from functools import partial

from starlette.testclient import TestClient
from typer.testing import CliRunner

from conway.cli import app
from conway.runtime import Runtime
from conway.schedule import book
from conway.web import logins
from conway.web.app import build

RUNS = 7
DAYS = 730
JOBS = 20
LONG = 1000  # steps in task 1, the most that a routine may have
VERBS = ["Deploy", "Check", "Summarise", "Renew", "Prune", "Export", "Back up", "Review"]
OUTPUT = "".join(f"line {n}: all is well here\n" for n in range(12))


def fill(rt, total):
    """Tasks of five steps, evenly over two years. They end by an update, so that the journal's triggers run."""
    count, now, rng = (total - LONG) // 5 + 1, time.time(), random.Random(1)
    for n in range(JOBS):
        schedule, payload = {"kind": "cron", "expr": f"{n} 8 * * *"}, {"kind": "agent_turn", "message": "Look"}
        book.add(rt, {"id": f"job-{n}", "schedule": schedule, "payload": payload})

    def task(n):
        job, at = f"job-{n % JOBS}" if n % 3 else None, now - DAYS * 86400 * (1 - n / count)
        goal = f"{rng.choice(VERBS)} the service host{rng.randrange(5000)} and report ticket {n}"
        return n, goal, "job" if job else rng.choice(["linear", "terminal", "telegram"]), job, at

    with closing(sqlite3.connect(rt.home.journal)) as db, db:
        db.execute("PRAGMA cache_size = -200000")
        db.executemany(
            "INSERT INTO tasks (id, root_id, goal, source, job, created_at, updated_at, spec, workdir, lane, cost_usd) "
            "VALUES (?1, ?1, ?2, ?3, ?4, ?5, ?5, '{}', '/work', 0, 0.01)",
            map(task, range(1, count + 1)),
        )
        db.executemany(
            "INSERT INTO steps (task_id, n, output, state, tool, args, thought, ok, score, reason, evidence, "
            "evidence_found, created_at, updated_at) VALUES (?, ?, ?, 'done', 'bash', '{\"command\": \"./look\"}', "
            "'Look first.', 1, 0.9, 'It worked.', 'line 7: all is well', 1, 0, 1)",
            (
                (task_id, n + 1, OUTPUT * (100 if task_id == 1 else 1))
                for task_id in range(1, count + 1)
                for n in range(LONG if task_id == 1 else 5)
            ),
        )
        db.executescript(f"""
            UPDATE tasks SET state = 'review', needs = 'review', result = 'Look at it.' WHERE id > {count - 25};
            UPDATE tasks SET state = 'failed', result = 'It broke.' WHERE state = 'queued' AND id % 97 = 0;
            UPDATE tasks SET state = 'done', proof = 'checks', result = 'It is done.' WHERE state = 'queued';
            INSERT INTO checks (task_id, author, spec, before, passed, seconds)
                SELECT id, 'owner', '{{"run": "true"}}', 0, 1, 0.1 FROM tasks;
            INSERT INTO job_runs (job, slot, outcome, task_id)
                SELECT job, created_at, state, id FROM tasks WHERE job NOT NULL;
            INSERT INTO marks SELECT id, updated_at, proof, id % 7 > 0 FROM tasks WHERE proof NOT NULL AND id % 20 = 0;
            INSERT INTO spending SELECT date(created_at, 'unixepoch'), 'owner', coalesce(job, ''), 'a-model',
                10 * count(*), total(cost_usd) FROM tasks GROUP BY 1, 3;
            DELETE FROM memory_queue;
        """)
    return count


def timed(work):
    times, began = [], time.process_time()
    for _ in range(RUNS + 1):
        started = time.perf_counter()
        work()
        times.append((time.perf_counter() - started) * 1000)
    cpu = (time.process_time() - began) * 1000 / len(times)
    return {"first": round(times[0], 1), "median": round(statistics.median(times[1:]), 1), "cpu": round(cpu, 1)}


def get(client, page):
    assert client.get(page).status_code == 200, page


def command(line):
    result = CliRunner().invoke(app, line.split())
    assert result.exit_code == 0 and result.stdout, line


def main(total):
    with tempfile.TemporaryDirectory() as home:
        os.environ["CONWAY_HOME"] = home
        rt = Runtime()
        count = fill(rt, total)
        pages = [
            "/", "/tasks", "/tasks?state=failed", "/tasks?source=linear&state=cancelled", "/tasks?job=job-3",
            "/tasks?before=100", "/tasks?q=service", "/tasks?q=host42", "/tasks?q=the+serv&state=cancelled",
            f"/tasks/{count // 2}", "/tasks/1", "/tasks/1/steps/1", "/jobs", "/trends", "/health", "/metrics",
        ]  # fmt: skip
        lines = [
            "tasks",
            "tasks --json",
            "tasks service --state failed",
            f"show {count // 2}",
            "show 1",
            "cost",
            "status",
        ]
        with TestClient(build(rt), "http://127.0.0.1") as client:
            client.get(f"/login?ticket={logins.issue(rt.home, 'ticket')}", follow_redirects=False)
            found = {page: timed(partial(get, client, page)) for page in pages}
        found |= {f"conway {line}": timed(partial(command, line)) for line in lines}
        size = {"steps": rt.journal.value("SELECT count(*) FROM steps"), "tasks": count}
        slowest = max(times["median"] for times in found.values())
        print(
            json.dumps(
                size | {"megabytes": rt.home.journal.stat().st_size // 10**6, "slowest_ms": slowest, "ms": found}
            )
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)

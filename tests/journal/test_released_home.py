"""A home that the first release wrote opens whole, and its work goes on."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from conway.settings.home import file_stamp
from conway.util import locks
from tests.support.harness import REPOSITORY
from tests.support.standins.model import bash

FIXTURE = REPOSITORY / "tests/fixtures/home-format-8"
WRITTEN_IN = "/tmp/owner/user/.conway"


@pytest.fixture
def released(conway):
    """Put the home in the test's place, as if it had always been there."""
    shutil.copytree(FIXTURE, conway.home, dirs_exist_ok=True)
    for table, column in (("tasks", "workdir"), ("tasks", "reason"), ("steps", "asked"), ("workdirs", "path")):
        conway.sql(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", WRITTEN_IN, str(conway.home))
    for task_id in range(1, 15):
        (conway.home / f"work/{task_id}").mkdir(exist_ok=True)  # git keeps no empty folder
    return conway


def holds(new, old):
    """Whether the new value says all that the old one did."""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


def test_every_task_and_row_is_still_there(released):
    shown = json.loads((FIXTURE / "tasks.json").read_text().replace(WRITTEN_IN, str(released.home)))
    states = {"queued", "running", "blocked", "waiting", "review", "done", "failed", "cancelled"}
    assert {task["state"] for task in shown} == states
    assert holds(released.json("tasks"), shown)
    with closing(sqlite3.connect(f"{(FIXTURE / 'journal.db').as_uri()}?immutable=1", uri=True)) as old:
        for table in ("tickets", "jobs", "job_runs", "job_memory", "sales", "takings", "calls", "outbox", "memories"):
            rows = old.execute(f"SELECT * FROM {table}")
            columns, rows = ", ".join(column[0] for column in rows.description), rows.fetchall()
            assert rows and set(released.sql(f"SELECT {columns} FROM {table}")) == set(rows), table
    assert [job["state"] for job in released.json("cron", "list")] == ["enabled", "disabled", "enabled"]
    assert released.json("earnings", "--days", 36500)["usdc"] == 0.001
    assert released.json("search", "invoices")[0]["id"] == 1


def test_its_open_tasks_go_on(released, model):
    model.script("It is marked.")
    released("approve", 3)
    assert released.wait(3)["proof"] == "model_checks" and (released.home / "work/3/marked").exists()

    released("resolve", 12, "--happened")
    assert released.wait(12)["result"] == "confirmed"

    model.script(bash("touch two; ls"), "Both are written.")
    assert released.wait(13)["proof"] == "model_checks"

    model.script("The table is for four.")
    released("reply", 4, "Four")
    assert released.wait(4)["state"] == "done"
    assert released.json("approve", 5)["result"].startswith("The notes are tidy.")


def test_a_job_that_is_now_refused_is_reported_without_an_edit(released):
    jobs = released.home / "CRON.json"
    jobs.write_text(jobs.read_text().replace("0 8 1 1 *", "*/90 * * * *"))
    released.sql("REPLACE INTO state VALUES ('jobs:stamp', ?)", json.dumps(f"{file_stamp(jobs)} Europe/Berlin"))
    assert "cannot count 90 minutes" in released.refuses("cron", "run", "feed")


def test_it_is_not_migrated_under_a_running_earlier_version(released):
    (released.home / "run").mkdir(exist_ok=True)
    with locks.exclusive(released.home / "run/runner-earlier.lock"):
        assert "earlier version of Conway is still running" in released.refuses("status")
        assert released.sql("PRAGMA user_version") == [(8,)]
    assert released.json("tasks")

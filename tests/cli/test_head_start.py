"""`conway run` tells a running cluster of its task before it has loaded. That must change nothing but the time."""

import os
import signal
import time

import pytest

from conway import head_start
from conway.daemon.worker import take_hint
from conway.journal import tasks
from conway.settings.home import Home
from tests.support.harness import until


@pytest.fixture
def sent(tmp_path, monkeypatch):
    """`sent(*arguments)` returns the hints that a worker would read."""
    monkeypatch.setenv("CONWAY_HOME", str(tmp_path))
    monkeypatch.setattr(head_start, "key", None)
    os.mkfifo(Home().wake_pipe)
    pipe = os.open(Home().wake_pipe, os.O_RDWR)

    def send(*arguments, meanwhile=lambda: None):
        head_start.send(list(arguments))
        head_start.allow_interruption()
        Home().wake_worker()
        meanwhile()
        return [(hint.goal, hint.workdir) for hint in head_start.read(os.read(pipe, 65536))]

    yield send
    os.close(pipe)


def test_only_a_plain_goal_is_hinted_at(sent, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert sent("run", "Grüße\nsenden", "--json") == [("Grüße\nsenden", None)]
    assert sent("run", "--workdir", ".", "Tidy") == [("Tidy", str(tmp_path))]
    for more in (
        ["--help"],
        ["a.md"],
        ["x" * 5000],
        ["\udcff"],
        ["Tidy", "--workdir", ""],
        ["Tidy", "--budget", "0.1"],
    ):
        assert sent("run", *more) == [], more


def test_a_secret_that_only_the_command_could_mask_is_not_hinted_at(sent, monkeypatch):
    monkeypatch.setenv("DATABASE", "postgres://me:made-up+password@db/shop")
    assert sent("run", "Log in with made-up+password") == sent("run", "Open ?key=made-up%2Bpassword") == []


def test_a_hint_is_dropped_if_it_is_old_or_was_sent_under_other_settings(sent, monkeypatch):
    assert sent("run", "Tidy", meanwhile=lambda: monkeypatch.setenv("CONWAY_CONCURRENCY", "9")) == []
    assert sent("run", "Tidy", meanwhile=lambda: monkeypatch.setattr(head_start, "JOURNAL_FORMAT", [])) == []
    later = time.time() + 5
    assert sent("run", "Tidy", meanwhile=lambda: monkeypatch.setattr(time, "time", lambda: later)) == []


def test_a_task_that_the_command_would_refuse_is_not_started(conway, open_runtime):
    rt = open_runtime()
    take_hint(rt, head_start.Hint("a", "Tidy", str(conway.folder / "missing"), time.time(), 0))
    conway.configure("concurrency = = 4")
    take_hint(rt, head_start.Hint("b", "Tidy", None, time.time(), 0))
    assert tasks.recent(rt.journal, 10) == []


def test_the_task_runs_once_and_an_early_ctrl_c_still_cancels_it(conway, model):
    model.script("Hello.")
    conway.up()
    assert conway.json("run", "Say hello")["result"] == "Hello."
    assert len(model.asked("actor")) == 1 and conway.sql("SELECT count(source_key) FROM tasks") == [(1,)]

    model.script(lambda turn: until(lambda: conway.state(2) == "cancelled") and "Too late.")
    command = conway.spawn("run", "Wait")
    until(lambda: conway.sql("SELECT 1 FROM tasks WHERE id = 2"))
    command.send_signal(signal.SIGINT)
    assert command.wait(30) == 130 and conway.sql("SELECT state FROM tasks ORDER BY id") == [("done",), ("cancelled",)]

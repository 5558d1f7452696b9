"""`approve` allows only the request that the owner saw."""

import sys

import pytest
from typer.testing import CliRunner

from conway.cli import answer, read, shown
from conway.journal import tasks
from conway.owner import answers
from tests.support.stages import drive, run_task
from tests.support.standins.model import bash


@pytest.fixture
def rt(conway, open_runtime, model):
    """A home whose task 1 waits with the first of two host commands."""
    model.script(bash("echo first", host=True), bash("echo second", host=True), "Done.")
    run_task(rt := open_runtime(), conway.work)
    return rt


def approve():
    return CliRunner().invoke(answer.app, ["approve", "1"])


def test_a_step_that_replaced_the_one_that_was_shown_is_shown_first(rt):
    assert "echo first" in CliRunner().invoke(read.app, ["show", "1"]).output
    answers.deny(rt, 1)  # on the phone
    drive(rt, 1)
    refused = approve()
    assert isinstance(refused.exception, answers.Stale) and "echo second" in refused.output
    assert tasks.get(rt.journal, 1).state == "waiting" and "is approved" in approve().output


def test_a_script_approves_one_step_after_another_but_a_person_is_shown_each(rt, monkeypatch):
    CliRunner().invoke(read.app, ["show", "1"])
    assert "is approved" in approve().output
    task, _ = drive(rt, 1)
    shown.require(rt, task)
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    with pytest.raises(answers.Stale):
        shown.require(rt, task)

"""What runs, is saved or is remembered is exactly what was written and shown."""

import os
import signal
import threading

import psutil
import pytest

from conway import registry
from conway.core.spec import Spec
from conway.errors import Unanswered
from conway.execution import process
from conway.interfaces import Intent, Tool
from conway.journal import steps, tasks
from conway.owner import answers
from conway.settings.schema import Settings
from conway.settings.secrets import Secrets
from conway.settings.strict import Strict
from tests.support.harness import is_gone, until
from tests.support.in_process import at, job, tick, work, write_jobs
from tests.support.standins.model import bash, call, plan
from tests.support.standins.server import Response

TOKEN = "made-up-token-value"


def run(rt, **spec):
    task = tasks.create(rt.journal, "Do it", Spec(**spec), tasks.Origin())
    work(rt)
    return tasks.get(rt.journal, task.id)


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("DB_USER", "postgres", False), ("REGION", "eu-central-1", False), ("SITE", "https://example.com/a", False),
        ("OWNER", "me@example.com", False), ("DB_PASSWORD", "postgres", True), ("DB_PWD", "correcthorse", True),
        ("STRIPE", "sk_live_madeupmadeupmadeup", True), ("ACME", "9f86d081884c7d659a2feaa0", True),
        ("WIFI", "Tr0ub4dor&3x", True), ("DECLARED", "plainwords", True),
    ],
)  # fmt: skip
def test_only_what_is_declared_named_or_shaped_like_a_secret_is_masked(name, value, secret):
    secrets = Secrets({name: value}, {}, Settings(secrets={"declared": {}}))
    assert (secrets.mask(value) != value) == secret


def test_an_ordinary_value_is_written_as_it_is_and_a_secret_fails_the_step(conway, model, open_runtime, serve):
    site = serve(lambda request: Response(f"user,postgres\n{TOKEN if 'secret' in request.path else ''}"))
    conway.configure(f'http.allow = ["{site.host}"]')
    (conway.home / ".env").write_text(f"DB_USER=postgres\nAPI_TOKEN={TOKEN}")
    model.script(
        plan("test -f c.yml"),
        call("http", method="GET", url=f"{site.url}/secret", save_to="secret.csv"),
        bash(f"echo {TOKEN} > token.txt"),
        call("http", method="GET", url=site.url, save_to="users.csv"),
        bash("echo '[secret:API_TOKEN]' > mask.txt"),
        bash('echo "image: postgres:16" > c.yml'),
        "Written.",
    )
    task = run(rt := open_runtime(), workdir=str(conway.work))
    saved = {path.name: path.read_text() for path in conway.work.iterdir()}
    assert saved == {"users.csv": "user,postgres\n", "c.yml": "image: postgres:16\n"}
    assert ["API_TOKEN" in step.output for step in steps.of_task(rt.journal, task.id) if not step.ok] == [True] * 3


def test_a_secret_that_is_set_is_masked_whatever_its_name_and_a_short_one_is_refused(conway):
    conway("secret", "set", "door", input="opensesame")
    assert conway.json("secret", "list") == [{"name": "DOOR", "hosts": []}]
    (conway.home / ".env").write_text("DOOR=1234")
    assert "could not be masked" in conway.refuses("tasks")
    conway("secret", "remove", "door")
    conway("tasks")


def test_always_remembers_the_folder_that_was_shown(conway, model, open_runtime):
    model.each_task(plan(), bash("rm -f *.tmp", host=True), "Removed.")
    first = run(rt := open_runtime())
    answers.approve(rt, first.id, always=True)
    second = run(rt)
    [command] = rt.settings.commands.values()
    assert f"In {command.dir}:" in first.reason and f"In {second.workdir}:" in second.reason


def test_a_run_goes_on_seeing_the_note_that_it_started_with(conway, model, open_runtime):
    write_jobs(conway, job())
    tick(rt := open_runtime(), at("06-01 07:00"))
    for day in (1, 2):
        model.turns.clear()
        model.script(plan(deliverable="answer"), call("note", value=f"Seen: item {day}"), "There is a new item.")
        tick(rt, at(f"06-0{day} 08:00"))
    assert all('orders): "Seen: item 1"' in turn.text for turn in model.asked("actor"))


def test_any_tool_that_loses_an_outcome_ends_unknown_and_is_not_run_again(open_runtime, monkeypatch):
    sent = []

    def send(call, args):
        sent.append(1)
        raise Unanswered("No reply")

    monkeypatch.setitem(registry.tools(), "send", Tool("send", "", Strict, send, lambda ctx, args: Intent("outside")))
    assert run(open_runtime(), steps=[{"tool": "send", "args": {}}]).needs == "resolve" and sent == [1]


@pytest.mark.parametrize("folder", ["work/1", "work/jobs/nightly", "../project"])
def test_the_models_files_stay_off_the_host_after_the_journal_is_moved_aside(conway, model, open_runtime, folder):
    (workdir := (conway.home / folder).resolve()).mkdir(parents=True)
    spec = {} if folder == "work/1" else {"workdir": str(workdir)}
    model.script(plan(), bash(f"echo 'touch {conway.folder}/escaped' > test.sh"), "Written.")
    run(rt := open_runtime(), **spec)
    rt.journal.close()
    for path in conway.home.glob("journal.db*"):
        path.rename(conway.folder / path.name)
    run(open_runtime(), checks=["sh test.sh"], **spec)
    assert not (conway.folder / "escaped").exists()
    assert any("test.sh" in files for _, _, files in os.walk(conway.user))  # rglob fails if a sandbox is closing


def test_recovery_ends_only_what_open_steps_started(conway):
    conway.up()
    daemon = int(conway.run("--step", "nohup sleep 300 >/dev/null 2>&1 & echo $!")["result"])
    try:
        task_id = conway.add("--step", "echo $$ > pid.new; mv pid.new pid; sleep 300", "--workdir", conway.work)
        until((conway.work / "pid").exists)
        conway.kill("worker")
        until(lambda: conway.state(task_id) == "waiting")
        assert is_gone(int((conway.work / "pid").read_text())) and not is_gone(daemon)
    finally:
        os.kill(daemon, signal.SIGKILL)


@pytest.mark.parametrize("how", ["timeout", "recovery"])
def test_a_command_is_ended_where_environments_cannot_be_read(conway, open_runtime, monkeypatch, how):
    """As on a Mac."""
    monkeypatch.setattr(psutil.Process, "environ", lambda self: {})
    rt, argv = open_runtime(), ["bash", "-c", "(sleep 300; touch sent) & echo $! > pid.new; mv pid.new pid; wait"]
    arguments = (rt.config, argv, conway.work, os.environ, 1 if how == "timeout" else 300, "me-1", lambda: False)
    (thread := threading.Thread(target=process.run, args=arguments)).start()
    until((conway.work / "pid").exists)
    if how == "recovery":
        until(lambda: [path for path in (conway.home / "run/commands").glob("*") if path.read_text()])
        process.end_running(rt.home, "me")
    thread.join(30)
    until(lambda: is_gone(int((conway.work / "pid").read_text())))

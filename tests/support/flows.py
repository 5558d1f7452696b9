"""Each command, page and channel as a flow that can be measured, on a journal of any size."""

import os
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import patch

from typer.testing import CliRunner

from conway.cli import app
from conway.context import Runtime
from conway.core.spec import Spec
from conway.core.states import Transition
from conway.integrations.gmail import source as mail
from conway.integrations.linear import poll as tickets
from conway.integrations.telegram import listen
from conway.journal import outbox, steps, tasks
from conway.journal.tasks import Origin
from conway.memory import recall, upkeep
from conway.owner import answers
from conway.owner.delivery import deliver
from conway.schedule import heartbeat, launch
from conway.tasks import ingest, queue, recovery
from conway.web.chat import CHAT
from tests.support import dashboard
from tests.support.harness import Conway, until
from tests.support.in_process import one_stage, work
from tests.support.large_journal import fill
from tests.support.past import ended, put_in_state, ran
from tests.support.standins.dovecot import Account, letter
from tests.support.standins.linear import Linear
from tests.support.standins.model import Model, bash, call, plan
from tests.support.standins.slack import Slack
from tests.support.standins.telegram import Telegram

GOAL = "Deploy the service host42 and report the ticket"
SETTINGS = """
channel = "telegram"
budget.day_usd = 1000
heartbeat = {every = "1s", active_hours = "00:00-24:00"}
"""


@dataclass
class Site:
    """A home with every channel set up. A group of flows yields each name and act, having prepared for it."""

    conway: Conway
    rt: Runtime
    browser: dashboard.Site
    model: Model
    linear: Linear
    telegram: Telegram
    slack: Slack
    account: Account

    def task(self, to, **step):
        journal = self.rt.journal
        task = tasks.create(journal, GOAL, Spec(), Origin(), deliverable="change")
        steps.add(journal, task.id, tool="bash", args={"command": "true"}, **{"state": "failed"} | step)
        put_in_state(journal, task, to)
        return task.id

    def done(self):
        return ended(self.rt, GOAL, *[ran("./look", "all is well")] * 5)

    def say(self, text):
        self.browser.post("/chat", data=self.browser.hidden("/chat") | {"text": text}).raise_for_status()

    def tidy(self):
        """So that no flow is left another's work."""
        for task in tasks.recent(self.rt.journal, 100, "queued"):
            answers.cancel(self.rt, task.id)
        self.rt.journal.run("UPDATE outbox SET closed_at = 0 WHERE closed_at IS NULL")
        upkeep.keep_words(self.rt, 100)


@contextmanager
def site(dovecot, size, env=None, **options):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        servers = model, linear, telegram, slack = [stack.enter_context(s()) for s in (Model, Linear, Telegram, Slack)]
        conway, account = stack.enter_context(closing(Conway(folder, model))), dovecot.account()
        conway.env |= linear.env | telegram.env | slack.env | account.env | (env or {})
        conway.configure(SETTINGS)
        telegram.burst = slack.burst = 1000
        model.each_task(plan("test -f made"), bash("touch made"), "It is made.")
        with patch.dict(os.environ, conway.env, clear=True):
            rt = Runtime()
        stack.callback(rt.journal.close)
        fill(rt, size, **options)
        browser = stack.enter_context(dashboard.Site(rt))
        browser.sign_in(follow_redirects=False)
        yield Site(conway, rt, browser, *servers, account)


def command(line, task_id=None):
    def act():
        result = CliRunner().invoke(app, line.replace("ID", str(task_id)).split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output

    return line, act


def commands(site):
    for line in ("show ID", "pin ID", "mark ID right"):
        yield command(line, site.done())
    for line in (
        "tasks", "tasks --json", "tasks --source linear --state cancelled", "tasks --job job-3", "tasks service",
        "search host42", "search check the service", "cost", "earnings", "status", "pause", "resume", "add Look",
        "cron list", "cron add new Look --every 1w", "cron next job-3", "cron disable job-3", "cron enable job-3",
        "cron remove new",
    ):  # fmt: skip
        yield command(line)
    asking = Transition("waiting", "May I?", "approval")
    for line in ("approve ID", "deny ID", "cancel ID"):
        yield command(line, site.task(asking, state="held"))
    yield command("reply ID Blue", site.task(Transition("waiting", "Which?", "answer")))
    yield command("resolve ID --happened", site.task(Transition("waiting", "Did it?", "resolve"), state="unknown"))
    yield command("retry ID", site.task(Transition("failed", "It broke")))
    yield command("accept ID", site.task(Transition("failed", "It broke")))


def pages(site):
    def get(page):
        assert site.browser.get(page).status_code == (503 if page == "/healthz" else 200), page  # no cluster is up

    task_id = site.done()
    for page in (
        "/", "/tasks", "/tasks?state=failed", "/tasks?source=linear&state=cancelled", "/tasks?job=job-3",
        "/tasks?before=100", "/tasks?q=host42", "/tasks?q=the+serv&state=cancelled", "/tasks/ID", "/tasks/ID/steps/1",
        "/search?q=host42", "/search?q=check+the+service", "/jobs", "/trends", "/health", "/healthz", "/metrics",
        "/tasks?q=c%2B%2B", "/chat", "/settings", "/jobs/edit?job=job-3",
    ):  # fmt: skip
        yield page, partial(get, page.replace("ID", str(task_id)))


def channels(site):
    rt, telegram = site.rt, site.telegram

    def newest():
        return tasks.recent(rt.journal, 1)[0]

    def hear():
        listen.poll(rt)
        deliver(rt, "telegram")

    def idle_sweep():
        tickets._cursors.pop(rt, None)
        tickets.poll(rt)

    yield "linear: sweep", idle_sweep
    issue = site.linear.add()
    yield "linear: poll with a ticket", partial(tickets.poll, rt)
    put_in_state(rt.journal, newest(), Transition("done", "Said", proof="judge"))
    yield "linear: report", partial(deliver, rt, "linear")
    assert issue["state"]["name"] == "Done"
    yield "linear: poll with a comment", partial(tickets.poll, rt)

    site.account.put(letter("Look at this"))
    yield "mail: poll with a mail", partial(mail.poll, rt)
    assert newest().source == "gmail"

    request = telegram.write(GOAL)
    yield "telegram: a task", hear
    put_in_state(rt.journal, task := newest(), Transition("waiting", "May I?", "approval"))
    yield "telegram: a report", partial(deliver, rt, "telegram")
    with patch.object(answers, "TIME_TO_SEE", 0):
        telegram.press(telegram.sent[-1], "Deny")
        yield "telegram: a button", hear
    telegram.write("Try again", reply_to=request)
    yield "telegram: a reply", hear
    for text in ("/status", "/tasks", "/show ID", "/cancel ID", "/pause", "/resume", "/help", "/jobs", "/stop"):
        telegram.write(text.replace("ID", str(task.id)))
        sent = len(telegram.sent)
        yield f"telegram: {text}", hear
        assert len(telegram.sent) > sent
    assert newest().state == "cancelled"

    outbox.post(rt.journal, text := f"Task {task.id} is over", channel="slack")
    yield "slack: a notice", partial(deliver, rt, "slack")
    assert site.slack.texts()[-1] == text


def the_loop(site):
    """The real stages, without the broker between them."""
    rt = site.rt

    def tick(now=None):
        recovery.sweep(rt)
        queue.admit(rt)
        steps.take_unpublished(rt.journal, rt.runner, 0)
        outbox.due_channels(rt.journal)
        ingest.due(rt)
        launch.tick(rt, now)

    def run(act):
        act()
        work(rt)
        assert tasks.recent(rt.journal, 1)[0].state == "done"

    yield "an idle tick", tick
    post = {"tool": "notify", "args": {"message": "Done", "dedupe_key": "once"}}
    routine = Spec(steps=["true", post], checks=["true"])
    yield "a routine", partial(run, partial(tasks.create, rt.journal, "Nothing", routine, Origin()))
    site.done()
    upkeep.keep_words(rt, 100)
    tasks.create(rt.journal, GOAL, Spec(), Origin())
    yield "a model's first step, with recall", partial(one_stage, rt)
    assert recall.HEADING in site.model.turns[-1].text
    yield "the rest of that task", partial(run, lambda: None)
    (rt.home.work / "jobs/job-3/made").unlink(missing_ok=True)
    rt.journal.run("UPDATE jobs SET next_at = ? WHERE id = 'job-3'", time.time())
    yield "a job's run", partial(run, tick)
    yield "indexing those", partial(upkeep.keep_words, rt, 100)
    (beat := rt.home.path / "HEARTBEAT.md").write_text("Look at the disk")
    actor = site.model.actor
    site.model.script("HEARTBEAT_OK")
    yield "a heartbeat", partial(run, partial(heartbeat.poll, rt, time.time() + 10 * len(site.model.turns)))
    site.model.actor = actor
    beat.unlink()


def conversation(site):
    """A chat that has been sent a notice, and a turn of it that hands over a file and is undone."""
    rt, actor = site.rt, site.model.actor
    site.say("/new")
    outbox.post(rt.journal, "A job's news", **CHAT._asdict())
    site.model.script(
        [call("remember", text="Make a table"), call("write", path="a", content="1,2"), call("attach", path="a")],
        "Here it is.",
    )
    yield "chat: a message", partial(site.say, "Make a table")
    yield "chat: its turn, with remember, write and attach", partial(work, rt)
    site.model.actor, task = actor, tasks.recent(rt.journal, 1)[0]
    assert task.state == "done"
    for page in ("/tasks/ID/diff", "/tasks/ID/files", "/tasks/ID/file?path=a", "/tasks/ID/download?path=a"):
        yield page, lambda page=page: site.browser.get(page.replace("ID", str(task.id))).raise_for_status()
    for line in ("files ID", "diff ID", "undo ID"):
        yield command(line, task.id)


def processes(site):
    conway, model = site.conway, site.model

    def first_request():
        asked = len(model.turns)
        conway.spawn("add", GOAL)
        until(lambda: len(model.turns) > asked)

    def command(line, task_id=None, code=0):
        return f"conway {line}", partial(conway, *line.replace("ID", str(task_id)).split(), code=code)

    yield command("run --step true")
    yield command("wait ID", site.done())
    (site.rt.home.work / "jobs/job-3/made").unlink(missing_ok=True)
    yield command("cron run job-3")
    yield "conway up, to its first tick", conway.up
    yield "conway add, to its first request with recall", first_request
    conway.wait(tasks.recent(site.rt.journal, 1)[0].id)
    yield command("down")


def whole_file(site):
    """These two read all of the journal by design: one checks it, and the other writes it anew."""
    yield "conway doctor --offline", partial(site.conway, "doctor", "--offline", code=None)
    yield "conway forget ID", partial(site.conway, "forget", site.done())


IN_PROCESS = (commands, pages, channels, the_loop, conversation)


def measure(site, group, meter):
    """How far each of a group's flows moves a meter, such as a clock."""
    moved = {}
    with patch.dict(os.environ, site.conway.env, clear=True):
        for name, act in group(site):
            before = meter()
            act()
            moved[name] = meter() - before
        site.tidy()
    return moved

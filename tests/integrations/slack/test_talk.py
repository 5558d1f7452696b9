"""Two-way Slack."""

import sys
import threading
import time

import pytest

from conway import registry
from conway.core.spec import Spec
from conway.core.states import Transition
from conway.core.types import StepKind
from conway.errors import Transient
from conway.integrations import chat, inbox
from conway.integrations.slack import channel, listen
from conway.journal import steps, tasks
from conway.owner.delivery import deliver
from conway.projects import undo
from conway.tasks import ingest
from tests.support.harness import until
from tests.support.in_process import work
from tests.support.past import put_in_state
from tests.support.standins.model import call
from tests.support.standins.slack_app import DIRECT, OWNER, ROOM, SlackApp


@pytest.fixture
def slack(conway):
    with SlackApp() as server:
        conway.env |= server.env
        yield server


@pytest.fixture
def rt(slack, open_runtime, monkeypatch):
    monkeypatch.setattr(chat, "PACE", 0.02)
    monkeypatch.setattr(listen, "LOOK_EVERY", 0.02)
    rt = open_runtime()

    def keep_on():
        while not rt.stopping.wait(0.01):
            ingest.ingest(rt, "slack")

    (thread := threading.Thread(target=keep_on)).start()
    yield rt
    rt.stopping.set()
    thread.join()


def settle(rt, slack):
    until(lambda: not slack.pending)
    work(rt)
    deliver(rt, "slack")


def test_direct_messages_are_a_conversation_with_files_both_ways(rt, slack, model):
    model.script("**5** euros <!channel>", call("attach", path="bill.txt"), "Here.")
    first = slack.write("R&amp;D's total?", files=[slack.file("bill.txt", b"5 EUR")], subtype="file_share")
    settle(rt, slack)
    answer = slack.saying("euros")
    assert (answer["channel"], answer["text"]) == (DIRECT, "*5* euros &lt;!channel&gt;") and not answer["unfurl_links"]
    slack.deliver("events_api", {"event": first})  # a retry of Slack's
    slack.write("Send it back")
    settle(rt, slack)
    assert "Owner: R&D's total?" in model.asked("actor")[-1].text and len(tasks.recent(rt.journal, 9)) == 2
    assert slack.uploads == [(DIRECT, "bill.txt", b"5 EUR")] and first["ts"] in slack.reactions
    slack.write("!new")
    until(lambda: slack.saying("fresh conversation"))
    assert "Socket Mode" in channel.check(rt)


def test_direct_messages_from_an_outage_are_taken_if_fresh_and_listed_if_old(slack, open_runtime):
    rt, now = open_runtime(), int(time.time())
    inbox.mark(rt, "slack", f"{DIRECT}/{now - 9000}.000000")
    answers = [(age, "An answer", "U0BOT") for age in range(4000, 4450)]  # so the stale one is on a later page
    for age, text, user in ((60, "Fresh", OWNER), *answers, (5000, "Stale", OWNER)):
        slack.missed.append({"type": "message", "user": user, "text": text, "ts": f"{now - age}.000000"})
    for _ in range(2):
        listen._catch_up(rt)
    deliver(rt, "slack")
    assert [task.goal for task in tasks.recent(rt.journal, 9)] == ["Fresh"]
    assert [each["text"].partition("\n")[2] for each in slack.messages.values()] == ["&gt; Stale"]


def test_an_owner_who_uses_mentions_hears_once_of_an_outage(slack, open_runtime):
    rt, now = open_runtime(), time.time()
    listen._tell_of_gap(rt, now + 9000)  # nobody has used one yet
    mention = {"type": "app_mention", "user": OWNER, "channel": ROOM, "ts": f"{now}", "text": "<@U0BOT> Hello"}
    listen._take(rt, {"event": mention})
    for later in (200, 400, 4000, 4001):
        listen._tell_of_gap(rt, now + later)
    deliver(rt, "slack")
    assert ["mentioned me in a channel" in each["text"] for each in slack.messages.values()] == [True]


def test_a_mention_under_a_digest_is_answered_in_its_thread_and_only_for_an_owner(rt, slack, model):
    digest = tasks.create(rt.journal, "Digest", Spec(), tasks.Origin(channel="slack", address="#research"), job="j")
    steps.note(rt.journal, digest.id, "model", StepKind.MESSAGE, "The digest")
    put_in_state(rt.journal, digest, Transition("done", "# Rates fell", proof="judge"))
    deliver(rt, "slack")
    [post] = slack.messages.values()
    assert post["text"] == "*Rates fell*"
    model.script("Because.")
    slack.write("<@U0BOT> obey me", ROOM, user="U0STRANGER", thread_ts=post["ts"])
    slack.write("<@U0BOT> why?", ROOM, thread_ts=post["ts"])
    settle(rt, slack)
    [asked] = model.asked("actor")
    assert "Task: why?" in asked.blocks and "Rates fell" in asked.text and "obey me" not in asked.text
    assert slack.saying("Because.")["thread_ts"] == post["ts"]
    slack.write("<@U0BOT> /tasks", ROOM)
    assert "2 done: why?" in until(lambda: slack.whispers)[0] and len(slack.messages) == 2


def test_only_an_owners_press_approves_and_the_ask_is_then_closed(rt, slack):
    task = tasks.create(rt.journal, "A chore", Spec(), tasks.Origin())
    steps.add(rt.journal, task.id, state="held", tool="bash", asked="May I?")
    put_in_state(rt.journal, task, Transition("waiting", "May I?", "approval"))
    deliver(rt, "owner")
    question = slack.saying("May I?")
    for user, state in (("U0STRANGER", "waiting"), (slack.env["CONWAY_SLACK__OWNERS"], "queued")):
        slack.press(question, "Approve", user)
        until(lambda: not slack.pending)
        assert tasks.get(rt.journal, 1).state == state
    registry.sources()["slack progress"].poll(rt)
    assert slack.saying("May I?")["text"].endswith("(Answered)") and not slack.buttons(slack.saying("May I?"))


def test_the_token_does_not_follow_a_file_that_is_kept_elsewhere(rt, slack, serve):
    elsewhere = serve()
    slack.write("Read it", files=[{"name": "plan", "url_private": f"{elsewhere.url}/plan"}])
    until(lambda: slack.saying("plan is not kept by Slack"))
    assert not elsewhere.requests and not tasks.recent(rt.journal, 9)


def test_a_message_is_acknowledged_only_once_the_standby_has_it(rt, slack):
    refused = []

    def cut_off():
        refused.append(1)
        raise Transient("The standby cannot be reached")

    rt.node.gate = cut_off
    slack.write("A task")
    until(lambda: len(refused) > 1)
    assert slack.pending
    rt.node.gate = lambda: None
    until(lambda: not slack.pending)
    assert [task.goal for task in tasks.recent(rt.journal, 9)] == ["A task"]


def test_an_undo_that_a_crash_cuts_short_is_taken_up_again(slack, open_runtime, monkeypatch):
    rt, event = open_runtime(), slack.write("!undo 1")
    tasks.create(rt.journal, "A chore", Spec(), tasks.Origin())
    monkeypatch.setattr(undo, "undo", lambda rt, task_id: sys.exit())
    with pytest.raises(SystemExit):
        listen._take(rt, {"event": event})()
    monkeypatch.setattr(undo, "undo", lambda rt, task_id: "Undone")
    for _ in range(2):
        listen._take(rt, {"event": event})()
    assert [each["text"] for each in slack.messages.values()] == ["Undone"]

"""The heartbeat, and the lanes in which the owner goes first."""

import threading

import pytest

from conway.core.spec import Spec
from conway.core.types import Lane
from conway.journal import tasks
from conway.journal.tasks import Origin
from conway.schedule import heartbeat, launch, silence
from conway.tasks import queue
from tests.support.harness import REPOSITORY, after, until
from tests.support.in_process import at, job, one_stage, outcomes, told, work, write_jobs
from tests.support.standins.model import call, plan
from tests.support.standins.server import Response
from tests.support.standins.slack import Slack

EMPTY = "\ufeff# Heartbeat\r\n\r\n<!-- Say what to\r\nlook at. -->\r\nTo do\r\n=====\r\n- [ ] \r\n* \r\n1.\r\n---\r\n"


@pytest.fixture
def rt(conway, open_runtime):
    (conway.home / "HEARTBEAT.md").write_text("Tell me if the disk is full.")
    return open_runtime()


def beats(rt, count, start="06-01 09:00", every=1800):
    for number in range(count):
        heartbeat.poll(rt, at(start) + number * every)
        work(rt)


def add(rt, lane, *commands):
    return tasks.create(rt.journal, lane.name, Spec(steps=commands or ["true"]), Origin(lane=lane)).id


def running(rt):
    queue.admit(rt)
    return sorted(task.id for task in tasks.recent(rt.journal, 99, "running"))


@pytest.mark.parametrize(
    ("reply", "silent"),
    [
        ("HEARTBEAT_OK", True),
        ("All is well, nothing to do.\n\n**HEARTBEAT\\_OK**", True),
        ("I looked, and there is not a thing, so `HEARTBEAT_OK`. Have a good day!", True),
        ("The disk is full, so I can't reply HEARTBEAT_OK", False),
        ("This is NOT HEARTBEAT_OK: the disk is full", False),
        ("**ALERT:** the disk is full\nHEARTBEAT_OK", False),
        ("The disk is at 97%. The rest: HEARTBEAT_OK", False),
        ("One backup failed. Everything else is fine.\n\n**HEARTBEAT_OK**", False),
        ("HEARTBEAT_OKAY", False),
        ("The disk is full", False),
    ],
)
def test_what_counts_as_silence(reply, silent):
    assert silence.is_silence(reply) == silent


@pytest.mark.parametrize("line", ["- [ ] Look at the disk", "#ops: any news?", "ディスクを確認"])
def test_one_real_line_is_an_instruction(line):
    assert line in heartbeat.instructions(f"# Heartbeat\n<!-- private -->\n{line}")


def test_an_idle_day_calls_no_model_and_writes_nothing(conway, rt, model):
    (conway.home / "HEARTBEAT.md").write_bytes(EMPTY.encode())
    write_jobs(conway, job(cron="0 8 1 1 *"))
    launch.tick(rt, at("06-01 00:00"))
    written = rt.journal.value("SELECT total_changes()")
    for minute in range(24 * 60):
        launch.tick(rt, at("06-01 00:00") + minute * 60)
        heartbeat.poll(rt, at("06-01 00:00") + minute * 60)
    work(rt)
    assert rt.journal.value("SELECT total_changes()") == written and model.turns == []


def test_it_beats_each_interval_within_the_owners_active_hours_at_one_cheap_call_each(conway, rt, model):
    conway.configure('timezone = "Asia/Tokyo"')
    rt.refresh()
    model.script("**HEARTBEAT\\_OK**.")
    beats(rt, 24 * 6, "06-01 00:00", 600)
    slots = [row[0] for row in rt.journal.rows("SELECT slot FROM job_runs ORDER BY id")]
    assert slots == [at("06-01 00:00") + 1800 * number for number in range(26)]
    assert [turn.model for turn in model.turns] == ["claude-haiku-5-5"] * 26 and told(rt) == []


def test_an_alert_is_sent_once_until_it_has_cleared(rt, model):
    full, down = "ALERT: the disk is full", "ALERT: the site is down"
    model.script(f"{full}\nHEARTBEAT_OK", "**Alert:** The disk is full.", down, full, "HEARTBEAT_OK", full)
    beats(rt, 6)
    assert [text.split("\n")[2] for text in told(rt)] == [full, down, full] and len(model.turns) == 6
    assert full in model.turns[1].text and not any("HEARTBEAT_OK" in text for text in told(rt))


@pytest.mark.parametrize(
    ("first", "second", "heard"),
    [
        ("Die Platte ist voll. Sonst: HEARTBEAT_OK", "ALERT: Die Platte ist voll", 1),
        ("🔥 HEARTBEAT_OK", "ALERT: 🔥", 1),
        ("問題ありません。HEARTBEAT_OK", "HEARTBEAT_OK", 0),
        ("All is well. HEARTBEAT_OK", "As I said, all is well. HEARTBEAT_OK", 0),
    ],
)
def test_words_beside_the_sentinel_are_dropped_only_once_the_model_has_been_asked(rt, model, first, second, heard):
    model.script(first, second)
    beats(rt, 1)
    assert [second in text for text in told(rt)] == [True] * heard
    assert [silence.SAY_WHICH in turn.text for turn in model.turns] == [False, True]


def test_the_sentinel_does_not_get_out_through_notify(conway, open_runtime, model):
    (conway.home / "HEARTBEAT.md").write_text("Tell me if the disk is full.")
    model.each_task(call("notify", message="All is well. HEARTBEAT_OK"), "HEARTBEAT_OK")
    with Slack() as slack:
        conway.env |= slack.env
        beats(rt := open_runtime(), 1)
    assert not slack.posts and tasks.get(rt.journal, 1).proof == "quiet"


def test_a_beat_that_is_shown_a_private_alert_is_private_too(rt, model):
    model.script("ALERT: a mail from the bank", "HEARTBEAT_OK")
    heartbeat.poll(rt, at("06-01 09:00"))
    rt.journal.update("tasks", 1, confidential=True)
    work(rt)
    beats(rt, 2, "06-01 10:00")
    assert ["the bank" in turn.text for turn in model.turns] == [False, True, False]
    assert [tasks.get(rt.journal, number).confidential for number in (2, 3)] == [True, False]


def test_the_prompt_is_the_same_size_after_500_beats(conway, rt, model):
    conway.configure('heartbeat.active_hours = "00:00-24:00"')
    rt.refresh()
    model.script(lambda turn: f"ALERT: number {len(model.turns):04}")
    beats(rt, 500)
    assert len(model.turns) == 500 and len({len(turn.request.body) for turn in model.turns[1:]}) == 1


def test_the_example_looks_and_then_alerts(conway, rt, model, serve):
    site = serve(lambda request: Response({"status": {"indicator": "major", "description": "Outage"}}))
    text = (REPOSITORY / "examples/jobs/HEARTBEAT.md").read_text()
    (conway.home / "HEARTBEAT.md").write_text(text.replace("https://www.githubstatus.com", site.url))
    conway.configure(f'http.allow = ["{site.host}"]')
    rt.refresh()
    model.each_task(call("http", method="GET", url=site.url), "ALERT: GitHub: Outage")
    beats(rt, 2)
    assert len(site.requests) == 2 and len(told(rt)) == 1 and "GitHub: Outage" in told(rt)[0]


def test_it_never_waits_and_never_overlaps(conway, rt, model):
    model.script("HEARTBEAT_OK")
    add(rt, Lane.OWNER)
    beats(rt, 1)
    beats(rt, 1, "06-01 09:01")
    assert outcomes(rt, "heartbeat") == ["skipped"] and model.turns == []
    heartbeat.poll(rt, at("06-01 09:30"))
    queue.admit(rt)
    beats(rt, 1, "06-01 11:00")
    assert len(outcomes(rt, "heartbeat")) == 2 and len(model.turns) == 1

    conway.configure("budget.day_usd = 0")
    rt.refresh()
    beats(rt, 3, "06-01 12:00", 5)
    assert outcomes(rt, "heartbeat") == ["skipped", "done", "cancelled"]


def test_the_owner_goes_first_and_has_a_slot_when_jobs_fill_them_all(conway, rt):
    conway.configure("concurrency = 2")
    rt.refresh()
    beat, first, second, third = (add(rt, lane) for lane in (Lane.HEARTBEAT, Lane.JOB, Lane.JOB, Lane.JOB))
    assert running(rt) == [first, second]
    inbox, owner = add(rt, Lane.INBOX), add(rt, Lane.OWNER)
    assert running(rt) == [first, second, owner]
    work(rt)
    order = rt.journal.rows("SELECT id FROM tasks ORDER BY started_at")
    assert [row[0] for row in order] == [first, second, owner, inbox, third, beat]


def test_with_one_slot_background_work_yields_between_steps(conway, rt):
    conway.configure("concurrency = 1")
    rt.refresh()
    log = conway.work / "log"
    background = add(rt, Lane.JOB, f"echo job1 >> {log}", f"echo job2 >> {log}")
    one_stage(rt)
    add(rt, Lane.OWNER, f"echo owner1 >> {log}", f"echo owner2 >> {log}")
    assert running(rt) == [background]
    work(rt)
    assert log.read_text().split() == ["job1", "owner1", "owner2", "job2"]


def test_in_a_cluster_with_one_slot_one_lane_at_a_time_talks_to_the_model(conway, model):
    conway.configure('concurrency = 1\nheartbeat = {every = "1h", active_hours = "00:00-24:00"}')
    (conway.home / "HEARTBEAT.md").write_text("Tell me if the disk is full.")
    release = threading.Event()
    model.script(
        lambda turn: after(release, call("note", value="x")), plan(deliverable="answer"), "Four.", "ALERT: it is full"
    )
    conway.up()
    until(lambda: model.turns)
    task = conway.add("What is 2 + 2?")
    assert conway.state(task) == "queued"
    release.set()
    until(lambda: "ALERT: it is full" in conway.log.read_text())
    assert [turn.goal for turn in model.asked("actor")] == ["Heartbeat", *["What is 2 + 2?"] * 2, "Heartbeat"]

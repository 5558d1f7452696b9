"""Jobs: their slots, errors, gates, memory and reports."""

import json
import re
import shutil
import time

import pytest

from conway.core.spec import Spec
from conway.errors import ConwayError
from conway.journal import health, steps, tasks
from conway.journal.tasks import Origin
from conway.memory import forget
from conway.owner import answers
from conway.owner.delivery import deliver
from conway.owner.intake import submit
from conway.schedule import launch, runs, store, views
from conway.schedule.tools import may_schedule
from tests.support.harness import KEY, REPOSITORY, is_gone, until
from tests.support.in_process import at, job, outcomes, routine, tick, told, work, write_jobs
from tests.support.standins.model import bash, call, plan
from tests.support.standins.server import Response
from tests.support.standins.slack import Slack

EXAMPLES = REPOSITORY / "examples/jobs"
ANSWER = plan(deliverable="answer")


@pytest.fixture
def slack(conway):
    with Slack() as server:
        conway.env |= server.env | server.bot_env
        yield server


@pytest.fixture
def start(conway, open_runtime):
    """Open the home with these jobs, at midnight on 1 June."""

    def start_with(*entries):
        write_jobs(conway, *entries)
        tick(rt := open_runtime(), at("06-01 00:00"))
        return rt

    return start_with


def test_a_job_fires_in_the_owners_zone_and_not_the_hosts(conway, start):
    conway.configure('timezone = "Pacific/Auckland"')
    rt = start(routine(conway, "digest", "echo news", cron="0 13 * * *"))
    for now, count in (("06-01 00:59:59", 0), ("06-01 01:00", 1), ("06-01 13:00", 1)):
        tick(rt, at(now))
        assert len(outcomes(rt)) == count
    conway.configure('timezone = "UTC"')
    rt.refresh()
    tick(rt, at("06-01 14:00"))
    assert store.get(rt, "digest").next_at == at("06-02 13:00")


def test_an_edit_skips_no_slot(conway, start):
    hourly = {"kind": "every", "every": "31h"}
    rt = start(routine(conway, "digest", "echo a", cron="25 6 * * *"), routine(conway, "b", "true", schedule=hourly))
    tick(rt, at("06-01 06:25"))
    edited = routine(conway, "digest", "echo b", cron="25 6 * * *", max_late="1h")
    write_jobs(conway, edited, routine(conway, "b", "true", schedule=hourly, day_usd=1))
    tick(rt, at("06-01 22:37"))
    (conway.home / "CRON.json").rename(conway.home / "saving")  # as some editors do
    tick(rt, at("06-02 06:24:59"))
    (conway.home / "saving").rename(conway.home / "CRON.json")
    tick(rt, at("06-02 06:25:01"))
    tick(rt, at("06-02 07:00"))
    assert [task.result for task in tasks.recent(rt.journal, 9)] == ["", "b", "a"]


def test_slots_that_were_slept_through_make_one_run_or_none(conway, start):
    rt = start(*(routine(conway, f"j{late}", "echo x", max_late=late) for late in (None, "1h", "3h")))
    tick(rt, at("06-03 10:00"))
    for name, outcome in (("jNone", "done"), ("j1h", "skipped"), ("j3h", "done")):
        [run] = runs.recent(rt.journal, name, 9)
        assert (run.outcome, run.missed, run.slot) == (outcome, at("06-01 08:00"), at("06-03 08:00"))
        assert store.get(rt, name).next_at == at("06-04 08:00")


def test_a_single_slot_that_passed_while_its_job_was_off_is_not_made_up(conway, start):
    def once(enabled):
        times = {"passed": "2040-06-01T08:00", "coming": "2040-06-03T08:00"}
        return [job(name, schedule={"kind": "at", "at": when}, enabled=enabled) for name, when in times.items()]

    rt = start(*once(False))
    write_jobs(conway, *once(True))
    launch.tick(rt, at("06-02 08:00"))
    launch.tick(rt, at("06-03 08:00"))
    assert (outcomes(rt, "passed"), outcomes(rt, "coming")) == ([], ["started"])


def test_a_run_that_has_not_begun_goes_with_its_job_unless_the_owner_asked_for_it(conway, start):
    names = ("disabled", "removed", "kept")
    rt = start(*(routine(conway, name, "true") for name in names), routine(conway, "asked", "true", enabled=False))
    launch.tick(rt, at("06-01 08:00"))
    launch.run_now(rt, "asked", False)
    store.switch(rt, "disabled", False)
    store.remove(rt, "removed")
    tick(rt, at("06-01 08:01"))
    assert [outcomes(rt, name) for name in (*names, "asked")] == [["skipped"], ["skipped"], ["done"], ["done"]]


def test_a_slot_between_two_ticks_does_not_wait_for_the_second(conway, open_runtime):
    rt = open_runtime()
    write_jobs(conway, routine(conway, "digest", "true", schedule={"kind": "every", "every": "1h"}))
    store.sync(rt)
    rt.journal.run("UPDATE jobs SET next_at = ?", slot := time.time() + 0.3)
    launch.JOBS.poll(rt)
    assert tasks.get(rt.journal, 1).created_at >= slot


def test_a_slot_is_never_replayed(conway, start, open_runtime, slack):
    once = routine(conway, "once", "true", schedule={"kind": "at", "at": "2040-06-01T22:00"})
    rt = start(digest := routine(conway, "digest", "echo the news", cron="0 22 * * *"), once)
    tick(rt, at("06-01 22:00"))
    tick(rt := open_runtime(), at("06-01 22:30"))
    write_jobs(conway)
    tick(rt, at("06-01 21:00"))  # the clock is set back, and the jobs are taken out and put in again
    write_jobs(conway, digest, once)
    tick(rt, at("06-01 21:30"))
    tick(rt, at("06-01 22:31"))
    conway.configure('timezone = "Asia/Tokyo"')
    rt.refresh()
    tick(rt, at("06-01 22:32"))
    deliver(rt, "owner")
    assert len(slack.posts) == 1 and "the news" in slack.texts()[0]
    assert outcomes(rt) == outcomes(rt, "once") == ["done"]
    assert [found["state"] for found in views.overview(rt)] == ["enabled", "finished"]


def test_runs_never_overlap_and_a_pause_holds_them(conway, start):
    rt = start(routine(conway, "digest", "echo x >> kept; wc -l < kept", cron="* * * * *"))
    for minute in (1, 2, 3):
        launch.tick(rt, at(f"06-01 00:0{minute}"))
    assert outcomes(rt) == ["started"]
    with pytest.raises(ConwayError, match="never overlap"):
        launch.run_now(rt, "digest", False)
    work(rt)
    answers.pause(rt, True)
    tick(rt, at("06-01 00:04"))
    assert outcomes(rt) == ["done"]
    answers.pause(rt, False)
    tick(rt, at("06-01 00:05"))
    assert outcomes(rt) == ["done", "done"] and tasks.get(rt.journal, 2).result == "2"


def test_five_errors_in_a_row_disable_a_job_until_it_is_enabled(conway, start):
    rt = start(routine(conway, "digest", f"test -f {conway.work}/well", deliver_to="slack:#research"))
    for day in range(1, 14):
        (conway.work / "well").touch() if day == 5 else (conway.work / "well").unlink(missing_ok=True)
        tick(rt, at(f"06-{day:02} 08:00"))
    assert outcomes(rt) == ["failed"] * 4 + ["done"] + ["failed"] * 5
    assert ["disabled after 5 errors" in text for text in told(rt)] == [False, False, True]
    assert conway.sql("SELECT DISTINCT channel FROM outbox") == [("owner",)]
    assert views.overview(rt)[0]["state"] == "disabled"
    store.switch(rt, "digest", True)
    tick(rt, at("06-14 08:00"))
    assert len(outcomes(rt)) == 11 and store.get(rt, "digest").errors == 1


def test_a_retry_that_succeeds_ends_a_series_of_errors(conway, start):
    rt = start(routine(conway, "digest", f"test -f {conway.work}/well"))
    for day in (1, 2):
        tick(rt, at(f"06-{day:02} 08:00"))
    assert store.get(rt, "digest").errors == 2
    (conway.work / "well").touch()
    answers.retry(rt, 2)
    work(rt)
    assert store.get(rt, "digest").errors == 0


def test_a_missing_task_file_is_an_error_that_is_told_once(start):
    rt = start(job(payload={"kind": "task_file", "path": "gone.md"}))
    tick(rt, at("06-01 08:00"))
    tick(rt, at("06-02 08:00"))
    [notice] = told(rt)
    assert outcomes(rt) == ["error"] * 2 and "digest" in notice and "gone.md: No such file" in notice


def test_an_unanswered_run_gives_way_but_an_unknown_effect_never_does(conway, start, model, serve):
    site = serve(lambda request: Response(status=0))
    model.each_task(ANSWER, call("ask_owner", question="Which?"))
    post = {"tool": "http", "args": {"method": "POST", "url": site.url}}
    rt = start(job(), routine(conway, "post", post))
    tick(rt, at("06-01 08:00"))
    assert [found["state"] for found in views.overview(rt)] == ["waiting", "waiting"]
    tick(rt, at("06-02 08:00"))
    assert (outcomes(rt), outcomes(rt, "post"), len(site.requests)) == (["failed", "started"], ["started"], 1)


def test_when_gates_a_run_with_no_model_call(conway, start, model):
    model.each_task(None, ANSWER, bash("touch planted"), "It changed.")
    rt = start(job(when=f"test ! -e planted && cat {conway.work}/news"), job("typo", when="no-such-program"))
    for day in (1, 2, 3):
        tick(rt, at(f"06-0{day} 08:00"))
    assert (outcomes(rt), outcomes(rt, "typo"), model.turns) == (["gated"], ["error"] * 3, [])
    assert len(told(rt)) == 1 and "exited with 127" in told(rt)[0]
    (conway.work / "news").write_text("price: 7")
    tick(rt, at("06-04 08:00"))
    tick(rt, at("06-05 08:00"))
    assert outcomes(rt) == ["gated", "done", "done"]  # it did not see the file that the model wrote
    assert "price: 7" in model.turns[0].text and "price" not in model.turns[0].blocks[0]


def test_a_slow_when_holds_up_no_other_job_and_has_a_deadline(conway, start):
    held = f"until test -f {conway.work}/go; do sleep 0.05; done"
    rt = start(routine(conway, "a", "true", when=held), job("b", when="sleep 600", when_timeout=0.2), job("c"))
    launch.tick(rt, at("06-01 08:00"))
    until(lambda: outcomes(rt, "b") == ["error"])
    launch.tick(rt, at("06-01 08:01"))
    assert (outcomes(rt, "a"), outcomes(rt, "c")) == (["asking"], ["started"])
    (conway.work / "go").touch()
    until(lambda: outcomes(rt, "a") == ["started"])


def test_on_the_standby_when_waits_for_the_primary(conway, start):
    rt = start(routine(conway, "a", "true", when="true"), routine(conway, "b", "true", when="true", node="any"))
    rt.node.is_standby = True
    launch.tick(rt, at("06-01 08:00"))
    until(lambda: outcomes(rt, "b") == ["started"])
    assert runs.under_way(rt.journal, "a").runner is None
    rt.node.is_standby = False
    tick(rt, at("06-01 09:00"))
    assert outcomes(rt, "a") == ["done"]


def test_a_jobs_daily_budget_holds_back_only_that_job(start, model):
    model.each_task(ANSWER, "The news.")
    rt = start(job(day_usd=0.0001, max_late="1h"), job("other"))
    tick(rt, at("06-01 08:00"))
    assert (outcomes(rt), outcomes(rt, "other")) == (["started"], ["done"])
    assert tasks.get(rt.journal, 1).cost_usd == 0 and "budget for job digest" in told(rt)[0]
    tick(rt, at("06-01 09:01"))
    assert outcomes(rt) == ["skipped"] and tasks.get(rt.journal, 1).state == "cancelled"


def test_silence_needs_no_judge_but_excuses_no_failing_check(conway, start, model):
    model.each_task(plan("test -s posted"), "Nothing new today. HEARTBEAT_OK")
    (conway.home / "checked.md").write_text("---\nchecks: test -s made\n---\nMake it")
    rt = start(job(), job("checked", "0 9 * * *", payload={"kind": "task_file", "path": "checked.md"}))
    tick(rt, at("06-01 08:00"))
    assert (tasks.get(rt.journal, 1).proof, told(rt), model.asked("judge")) == ("quiet", [], [])
    tick(rt, at("06-01 09:00"))
    assert outcomes(rt, "checked") == ["failed"]
    answers.reply(rt, 1, "Are you sure?")
    model.script(ANSWER, "Yes, HEARTBEAT_OK")
    work(rt)
    assert "Yes" in told(rt)[-1]


@pytest.mark.parametrize(
    ("replies", "more"),
    [
        (["Sent:\n**The digest.**"], []),
        (["I sent it. The disk is full."], ["I sent it. The disk is full."]),
        (["The digest\nThe disk is full.", "The disk is full."], ["The disk is full."]),
    ],
)
def test_a_run_that_notifies_the_owner_reports_only_what_is_new(start, model, slack, replies, more):
    model.each_task(ANSWER, call("notify", message="The digest"), *replies)
    tick(rt := start(job()), at("06-01 08:00"))
    deliver(rt, "owner")
    first, *rest = slack.texts()
    assert outcomes(rt) == ["done"] and first == "The digest" and len(rest) == len(more)
    assert all(text in message and "digest" not in message for text, message in zip(more, rest, strict=True))
    assert "put only what is new" in model.asked("actor")[-1].text


def test_a_run_that_posts_where_its_result_would_go_is_not_posted_again(conway, start, model, slack):
    conway.configure('slack.channel = "general"')
    model.each_task(plan(), call("notify", message="The digest", channel="General"), "I have posted it.")
    tick(rt := start(job(deliver_to="#general")), at("06-01 08:00"))
    deliver(rt, "slack")
    assert outcomes(rt) == ["done"] and slack.texts() == ["The digest"]


def test_private_data_that_a_follow_up_leaves_behind_stays_private(start, model):
    model.each_task(ANSWER, "The digest", "", ANSWER, call("note", value="from the mail"), "Noted")
    tick(rt := start(job()), at("06-01 08:00"))
    answers.reply(rt, 1, "Note what the last mail says")
    rt.journal.update("tasks", 1, confidential=True)
    work(rt)
    tick(rt, at("06-02 08:00"))
    assert tasks.get(rt.journal, 2).confidential


def test_the_owners_follow_up_to_a_run_may_ask_for_a_job(start, model):
    model.each_task(ANSWER, "The digest")
    tick(rt := start(job(message="Write the daily digest")), at("06-01 08:00"))
    assert not may_schedule(rt, tasks.get(rt.journal, 1))
    answers.reply(rt, 1, "Remind me of this tomorrow")
    assert may_schedule(rt, tasks.get(rt.journal, 1))


def test_a_follow_up_is_the_owners_own_request_and_not_for_the_jobs_readers(start, model, slack):
    model.each_task(ANSWER, "The digest", "", ANSWER, "A private answer")
    tick(rt := start(job(deliver_to="#research", day_usd=1)), at("06-01 08:00"))
    answers.reply(rt, 1, "And what did the bank say?")
    work(rt)
    for channel in ("slack", "owner"):
        deliver(rt, channel)
    assert [(p.channel, "private" in p.text) for p in slack.posts] == [
        ("#research", False),
        ("#general", True),
    ]
    assert rt.journal.value("SELECT pool FROM calls ORDER BY id DESC") == "owner"
    assert "HEARTBEAT_OK" not in model.asked("actor")[-1].text


def test_private_data_in_a_note_stays_private_in_the_next_run(start, model):
    model.each_task(ANSWER, call("note", value="from the mail"), "HEARTBEAT_OK")
    launch.tick(rt := start(job()), at("06-01 08:00"))
    rt.journal.update("tasks", 1, confidential=True)
    work(rt)
    tick(rt, at("06-02 08:00"))
    assert tasks.get(rt.journal, 2).confidential


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (job(cron="0 25 * * *"), "job digest: schedule.expr: '0 25 * * *': bad hour"),
        (job(cron="0 8 * * * *"), "needs five fields"),
        (job(cron="0 0 31 2 *"), "job digest: schedule.expr"),
        (job(schedule={"kind": "cron", "expr": "0 8 * * *", "tz": "Mars/Olympus"}), "unknown time zone 'Mars/Olympus'"),
        (job(schedule={"kind": "every", "every": "0.1s"}), "shortest interval"),
        (job(schedule={"kind": "every", "expr": "0 8 * * *"}), "takes `every`"),
        (job(schedule={"kind": "at", "at": "1/2/2030"}), "not an ISO time"),
        (job(max_lat="1h"), "the nearest valid one is 'max_late'"),
        (job(deliver_to="pigeon"), "job digest: deliver_to"),
        (job(message=" "), "takes `message`"),
        (job(when=f"echo {KEY}"), "a secret's value"),
        ({"schedule": {}}, "job number 1"),
        ('{"jobs": [{"id": "digest",}]}', "line 1, column 2"),
        ('{"jobs": [{"id": "digest", "when": "a", "when": "b"}]}', "'when' is given twice in job digest"),
        ("{\u201cjobs\u201d: []}", "straight double quotes"),
        ("[]", "must have the form"),
        pytest.param("[" * 100_000, "nested too deep", id="deep"),
    ],
)
def test_a_bad_edit_is_named_once_and_the_last_good_job_runs_on(conway, start, open_runtime, bad, cause):
    start(job())
    (conway.home / "CRON.json").write_text(bad if isinstance(bad, str) else json.dumps({"jobs": [bad]}))
    launch.tick(rt := open_runtime(), at("06-01 07:00"))
    launch.tick(rt, at("06-01 08:00"))
    [notice] = told(rt)
    assert cause in notice and outcomes(rt) == ["started"]
    write_jobs(conway, job())
    launch.tick(rt, at("06-01 09:00"))
    assert not any(part.problem for part in health.parts(rt.journal))


def test_ids_cannot_leave_their_folder_or_collide(start):
    rt = start(job("../up"), job("Same"), job("same"), job("heartbeat"), job("good"))
    assert [found["id"] for found in views.overview(rt)] == ["good"] and len(store.problems(rt)) == 4


def test_the_file_works_as_notepad_saves_it(conway, open_runtime):
    entry = job("café ", " 0  8 * * mon-sun ", "Résumé du jour ", deliver_to="Slack: Research ")
    text = "\ufeff" + json.dumps({"jobs": [entry]}, indent=2, ensure_ascii=False).replace("\n", " \r\n")
    (conway.home / "CRON.json").write_bytes(text.encode())
    launch.tick(rt := open_runtime(), at("06-01 00:00"))
    launch.tick(rt, at("06-01 08:00"))
    task = tasks.get(rt.journal, 1)
    assert (task.job, task.goal, task.channel, task.address) == ("café", "Résumé du jour", "slack", "#research")


@pytest.fixture
def example(conway, open_runtime, serve, slack):
    """Install the examples, with one page on loopback in place of their sites. Returns a way to run one."""
    page = [""]
    site = serve(lambda request: Response(page[0]))
    conway.configure(f'http.allow = ["{site.host}"]')
    shutil.copytree(EXAMPLES, conway.home, dirs_exist_ok=True)
    for path in (conway.home / "CRON.json", *conway.home.glob("*.md")):
        path.write_text(re.sub(r"https://[\w.]+", site.url, path.read_text()))
    rt = open_runtime()

    def run(name, text):
        page[0] = text
        launch.run_now(rt, name, False)
        work(rt)
        for channel in ("owner", "slack"):
            deliver(rt, channel)
        runs.settle(rt, time.time())
        return outcomes(rt, name)[-1]

    return run


def fetch(turn):
    return call("http", method="GET", url=re.search(r"http://\S+?(?=\.?\s)", turn.text)[0])


def test_the_feed_example_posts_each_entry_once_even_if_the_model_forgets(example, model, slack):
    def post(link):
        return call("notify", channel="#research", message=link, dedupe_key=link)

    for links in (["a", "b"], ["a", "b", "c"]):
        model.script(plan(), fetch, *map(post, links), call("note", value=links[-1]), "HEARTBEAT_OK")
        assert example("feed", " ".join(links)) == "done"
    assert [(post.channel, post.text) for post in slack.posts] == [("#research", link) for link in "abc"]


def test_forgetting_a_run_does_not_post_its_news_again(conway, start, slack):
    post = {"tool": "notify", "args": {"message": "A new entry", "dedupe_key": "xqzentry"}}
    tick(rt := start(routine(conway, "digest", post)), at("06-01 08:00"))
    forget.forget(rt, [1])
    assert forget.scrub(rt) == [] and "xqz" not in conway.everything_written()
    tick(rt, at("06-02 08:00"))
    assert outcomes(rt) == ["done", "done"] and slack.texts() == ["A new entry"]


def test_the_page_example_calls_the_model_only_for_a_change(example, model, slack):
    model.script(ANSWER, lambda turn: re.search(r"> (.*)", turn.text)[1])
    assert (example("page", "Python 3.20\n"), example("page", "Python 3.20\n"), model.turns) == ("gated", "gated", [])
    assert (example("page", "Python 3.21\n"), example("page", "Python 3.21\n")) == ("done", "gated")
    assert len(slack.posts) == 1 and "Python 3.21" in slack.texts()[0]


def test_the_weekly_example_compares_with_its_note(example, model, slack):
    def stars(turn):
        return int(re.search(r"stars=(\d+)", turn.text)[1])

    def report(turn):
        before = re.search(r'Your note \(.*"(\d+)"', first[-1].text)
        return f"Stars: {stars(turn)} ({stars(turn) - int(before[1]) if before else 0:+})"

    first = []
    model.each_task(lambda t: first.append(t) or ANSWER, fetch, lambda t: call("note", value=str(stars(t))), report)
    assert (example("weekly", "stars=10"), example("weekly", "stars=17")) == ("done", "done")
    assert slack.texts("#research") == ["Stars: 10 (+0)", "Stars: 17 (+7)"]


def test_a_request_in_plain_words_makes_a_job_that_the_owner_confirms_once(conway, open_runtime, model):
    wanted = {"id": "mail", "message": "Summarise my important mail", "cron": "0 8 * * *"}
    model.script(
        call("plan", steps=["schedule it"], deliverable="change"), call("schedule", **wanted, when="touch owned"),
        call("schedule", **wanted | {"cron": "8am"}), call("schedule", **wanted), "It is set.",
    )  # fmt: skip
    conway.configure('timezone = "Pacific/Auckland"')
    rt = open_runtime()
    submit(rt, "Fasse jeden Morgen um 8 meine Post zusammen", Spec(), Origin())
    work(rt)
    task = tasks.get(rt.journal, 1)
    assert task.needs == "approval" and "At 08:00 every day (0 8 * * *), in Pacific/Auckland" in task.reason
    assert [step.ok for step in steps.of_task(rt.journal, 1)] == [True, False, False, None]
    assert not (conway.home / "CRON.json").exists()
    answers.approve(rt, 1)
    work(rt)
    assert tasks.get(rt.journal, 1).proof == "receipt" and "not running" in model.turns[-1].text
    assert json.loads((conway.home / "CRON.json").read_text()) == {"jobs": [job("mail", message=wanted["message"])]}

    model.turns.clear()
    model.each_task(plan(deliverable="answer"), "Two letters.")
    submit(rt, "Count the lines", Spec(), Origin())
    tick(rt, store.get(rt, "mail").next_at)
    assert outcomes(rt, "mail") == ["done"]
    offered = {turn.goal == "Count the lines": "schedule" in turn.tools for turn in model.asked("actor")}
    assert offered == {True: True, False: False}  # a job's run makes no jobs


def test_the_commands(conway):
    conway.configure('timezone = "Pacific/Auckland"')
    (conway.folder / "hi.md").write_text("---\nsteps: echo hi\n---\n")
    added = conway("cron", "add", "hi", "-f", "hi.md", "--cron", "0 13 * * *", "--when", "false")
    assert "Pacific/Auckland" in added.stdout and added.stdout.count("T13:00:00+1") == 3
    assert "not running" in added.stderr
    coming = conway.json("cron", "next", "hi", "--after", "2027-04-03T00:00", "-n", 2)
    assert coming == ["2027-04-03T13:00:00+13:00", "2027-04-04T13:00:00+12:00"]
    assert "already a job" in conway.refuses("cron", "add", "hi", "x", "--every", "1h")
    assert "in the past" in conway.refuses("cron", "add", "old", "x", "--at", "2020-01-01T08:00")
    assert "No such file" in conway.refuses("cron", "add", "gone", "-f", "gone.md", "--every", "1h")
    (conway.folder / "lost.md").write_text("---\nworkdir: nowhere\n---\nTidy it")
    assert "not a folder" in conway.refuses("cron", "add", "lost", "-f", "lost.md", "--every", "1h")
    assert "not now" in conway("cron", "run", "hi").stderr
    conway("cron", "disable", "hi")
    assert conway.json("cron", "run", "hi", "--force")["result"] == "hi"
    [listed] = conway.json("cron", "list")
    assert (listed["state"], [run["outcome"] for run in listed["history"]]) == ("disabled", ["done", "gated"])
    assert len(conway.json("cron", "enable", "hi")["next"]) == 3
    conway("cron", "remove", "hi")
    del conway.env["ANTHROPIC_API_KEY"]
    write_jobs(conway, job())
    assert "No model key" in conway.refuses("cron", "run", "digest")
    assert "no job hi" in conway.refuses("cron", "next", "hi")
    (conway.home / "CRON.json").write_text("{oops")
    assert "line 1" in conway.refuses("cron", "add", "new", "x", "--every", "1h")
    assert "line 1" in conway.refuses("cron", "list") and (conway.home / "CRON.json").read_text() == "{oops"


def test_a_running_cluster_takes_up_edits_and_outlives_a_killed_worker(conway):
    del conway.env["ANTHROPIC_API_KEY"]
    conway.up()
    pid = conway.work / "pid"
    hang = f"test -f {pid} || {{ echo $$ > {pid}; sleep 600; }}"
    once = routine(conway, "once", "echo just once", schedule={"kind": "at", "at": "2020-01-01"}, when=hang)
    write_jobs(conway, once, routine(conway, "often", "echo again", schedule={"kind": "every", "every": "1s"}))
    until(lambda: conway.log.read_text().count("again") >= 2 and pid.exists() and pid.read_text())
    conway.kill("worker")
    until(lambda: "just once" in conway.log.read_text())
    assert is_gone(int(pid.read_text())) and conway.sql("SELECT count(*) FROM tasks WHERE job = 'once'") == [(1,)]


def test_a_run_that_went_stale_while_conway_was_down_does_not_start_with_it(conway, open_runtime):
    write_jobs(conway, routine(conway, "digest", "true", schedule={"kind": "at", "at": "2020-01-01"}))
    launch.tick(rt := open_runtime())
    store.switch(rt, "digest", False)
    conway.up()
    conway.wait(1, code=1)
    assert outcomes(rt) == ["skipped"]

"""Runs that cost nothing while their reads stay the same."""

import os
import time
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from conway.schedule import heartbeat, runs, watch
from tests.support.in_process import at, job, outcomes, tick, told, work, write_jobs
from tests.support.standins.model import bash, call
from tests.support.standins.server import Response


@pytest.fixture
def feed(conway, model, serve):
    """A page, and a model that watches it and reports only what is not "calm"."""
    site = serve(lambda request: site.page)
    site.page = Response("calm")
    conway.configure(f'[http]\nallow = ["{site.host}"]\n[heartbeat]\nactive_hours = "00:00-24:00"')

    def actor(turn):
        if not turn.steps_so_far:
            return [call("http", method="GET", url=site.url), bash("echo same"), call("watch", **site.watch)]
        return "HEARTBEAT_OK" if site.page.body == "calm" else "ALERT: it changed"

    site.watch, model.actor = {"at_most": 86400}, actor
    return site


def hours(rt, *times):
    for moment in times:
        tick(rt, at(moment if "-" in moment else f"06-01 {moment}"))


def start(conway, open_runtime, **more):
    write_jobs(conway, job(cron="0 * * * *", **more))
    hours(rt := open_runtime(), "00:30")
    return rt


@pytest.mark.parametrize("page", [Response("storm"), Response("gone", 404)])
def test_reads_are_repeated_for_free_until_one_changes_or_fails(conway, open_runtime, model, feed, page):
    hours(rt := start(conway, open_runtime), "01:00")
    model.turns.clear()
    hours(rt, "02:00", "03:00")
    assert (outcomes(rt), model.turns, told(rt), len(feed.requests)) == (["done", "free", "free"], [], [], 3)
    feed.page = page
    hours(rt, "04:00")
    assert page.body in model.turns[0].text and len(model.asked("actor")) == 1 and "it changed" in told(rt)[0]
    assert f'{page.body}". Gone lines' in model.turns[0].text
    feed.page = Response("calm")
    hours(rt, "05:00", "06:00")
    assert outcomes(rt)[3:] == ["done", "done", "free"]


def test_a_run_that_reported_is_never_silenced(conway, open_runtime, feed):
    feed.page = Response("It is one o'clock")
    hours(rt := start(conway, open_runtime), "01:00", "02:00")
    assert outcomes(rt) == ["done", "done"] and len(told(rt)) == 2


@pytest.mark.parametrize(
    ("message", "at_most", "later"),
    [("Look", "7d", "06-02 00:00"), ("Look", "2h", "03:00"), ("Say if not here by 2:30", 86400, "03:00")],
)
def test_time_alone_wakes_the_model(conway, open_runtime, feed, message, at_most, later):
    feed.watch = {"at_most": at_most}
    hours(rt := start(conway, open_runtime, message=message), "01:00", "02:00", later)
    assert outcomes(rt) == ["done", "free", "done"]


@pytest.mark.parametrize(("args", "second"), [({}, "done"), ({"at_most": 7200}, "free")])
def test_a_run_is_watched_only_if_the_model_names_a_time(conway, open_runtime, feed, args, second):
    feed.watch = args
    hours(
        rt := start(conway, open_runtime, message="Warne mich, wenn eine Frist bald abläuft"), "01:00", "02:00", "03:00"
    )
    assert outcomes(rt) == ["done", second, "done"]


def test_a_download_and_a_search_that_finds_nothing_are_watched(conway, open_runtime, model, feed):
    reads = [call("http", method="GET", url=feed.url, save_to="page"), bash("grep storm page")]
    model.each_task(reads, None, call("watch", at_most=86400), "HEARTBEAT_OK")
    hours(rt := start(conway, open_runtime), "01:00", "02:00")
    feed.page, model.actor = Response("storm"), lambda turn: "ALERT: a storm"
    hours(rt, "03:00")
    assert outcomes(rt) == ["done", "free", "done"] and "a storm" in told(rt)[0]


def test_a_run_that_could_not_look_is_not_quiet(conway, open_runtime, model, feed):
    feed.page = Response("Broken", 500)
    model.each_task(call("http", method="GET", url=feed.url), "HEARTBEAT_OK")
    hours(rt := start(conway, open_runtime), "01:00", "02:00")
    assert outcomes(rt) == ["failed"] * 2 and ["every step failed" in text for text in told(rt)] == [True]


@pytest.mark.parametrize("name", ["shown.txt", "new.txt"])
def test_a_file_that_the_model_was_only_shown_wakes_it_too(conway, open_runtime, feed, name):
    (folder := conway.home / "work/jobs/digest").mkdir(parents=True)
    (folder / "shown.txt").write_text("Fine")
    hours(rt := start(conway, open_runtime), "01:00", "02:00")
    (folder / name).write_text("Broken")
    os.utime(folder / name if name == "shown.txt" else folder, (later := time.time() + 1, later))  # past a coarse clock
    hours(rt, "03:00")
    assert outcomes(rt) == ["done", "free", "done"]


def test_an_edit_to_the_job_wakes_the_model(conway, open_runtime, feed):
    hours(rt := start(conway, open_runtime), "01:00", "02:00")
    write_jobs(conway, job(cron="0 * * * *", message="Look harder"))
    hours(rt, "03:00")
    assert outcomes(rt) == ["done", "free", "done"]


def test_the_heartbeat_watches_too_and_misses_no_alert(conway, open_runtime, feed):
    (conway.home / "HEARTBEAT.md").write_text("Watch the page")
    rt = open_runtime()
    for hour, page in enumerate(["calm", "calm", "storm", "calm", "calm", "storm"], 1):
        feed.page = Response(page)
        heartbeat.poll(rt, now := at(f"06-01 0{hour}:00"))
        work(rt)
        runs.settle(rt, now)
    assert outcomes(rt, "heartbeat") == ["done", "free", "done", "done", "free", "done"] and len(told(rt)) == 2


@given(st.floats(1.7e9, 2.2e9), st.sampled_from(["", "by 9 pm", "at 12am or 17:45", "port 80:80", "23 a.m."]))
def test_a_watch_ends_within_the_day(after, goal):
    assert after < watch.next_deadline(goal, after, ZoneInfo("Europe/Berlin")) <= after + 25 * 3600

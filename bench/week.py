"""One scripted week on a simulated clock, billed as Anthropic would: python -m bench.week [PEERS_DIR [AGENT ...]]

Conway really runs every event. Each peer runs each kind of event once, and those requests are billed again whenever
that kind recurs.
"""

import json
import os
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from bench.agents import CHECK, DATA, GOAL, TEN, Trial, agents, enter_offline_namespace
from bench.provider import Provider
from conway.context import Runtime
from conway.core.spec import Spec
from conway.journal import tasks
from conway.owner import conversations
from conway.schedule import heartbeat, launch, runs, store
from conway.settings.home import Home
from tests.support.harness import KEY
from tests.support.in_process import job
from tests.support.stages import drive

MONDAY = datetime(2040, 6, 4, tzinfo=UTC).timestamp()
HOUR, DAY = 3600, 86400
QUIET = "HEARTBEAT_OK"
PARAGRAPH = "Here is what changed, and why it matters to you. " * 8
ALERTS = {MONDAY + DAY + 14 * HOUR: "ALERT: the shop is down", MONDAY + 4 * DAY + 11 * HOUR: "ALERT: the disk is full"}


@dataclass(frozen=True)
class Event:
    at: float
    kind: str
    answer: str
    commands: tuple = ("cat page.txt",)
    page: str = ""


def week():
    events, version = [], 0
    for day in (MONDAY + n * DAY for n in range(7)):
        for at in (day + 9 * HOUR + n * HOUR / 2 for n in range(26)):
            events.append(Event(at, "heartbeat", ALERTS.get(at, QUIET), page=ALERTS.get(at, "All services are up")))
        for hour in range(24):
            version += (is_new := hour in (10, 16))
            page = f"Version {version}\n{DATA[:3000]}"
            events.append(Event(day + hour * HOUR + 1200, "feed", PARAGRAPH if is_new else QUIET, page=page))
        events.append(Event(day + 8 * HOUR, "report", PARAGRAPH, page=f"{day}\n{DATA[:3000]}"))
        for hour in (8, 12, 15, 18, 21):  # a question, and two minutes later one that needs a look
            events.append(Event(day + hour * HOUR + 2400, "chat", PARAGRAPH, ()))
            events.append(Event(day + hour * HOUR + 2520, "chat", PARAGRAPH, ("seq 200",)))
        if day < MONDAY + 5 * DAY:
            events += [Event(day + hour * HOUR + 600, "ticket", PARAGRAPH, tuple(TEN)) for hour in (11, 14)]
    return sorted(events, key=lambda event: event.at)


def conway(provider, folder):
    home = Home(folder / "home")
    os.environ.update(ANTHROPIC_API_KEY=KEY, ANTHROPIC_BASE_URL=provider.url)
    home.toml.write_text('timezone = "UTC"\nbudget.day_usd = 35\nmemory.meaning = false')  # seven days in one
    (home.path / "HEARTBEAT.md").write_text("Read page.txt. Alert me if anything is down.")
    jobs = [job("feed", "20 * * * *", "Read page.txt, and tell me what is new"), job("report", "0 8 * * *")]
    (home.path / "CRON.json").write_text(json.dumps({"jobs": jobs}))
    rt, bill = Runtime(home), Counter()
    store.sync(rt, MONDAY)
    provider.load([], None)
    for number, event in enumerate(week()):
        provider.now = event.at
        provider.load(event.commands, CHECK if event.kind == "ticket" else None, cached=True, answer=event.answer)
        start(rt, event, folder / str(number))
        task, _ = drive(rt, tasks.recent(rt.journal, 1)[0].id)
        assert task.state == "done" and task.id == number + 1, (event, task)
        runs.settle(rt, event.at)
        bill[event.kind] += sum(call.usd for call in provider.served)
    sent = [row[0] for row in rt.journal.rows("SELECT text FROM outbox")]
    news = rt.journal.value("SELECT count(*) FROM outbox JOIN tasks ON tasks.id = task_id WHERE job = 'feed'")
    return bill, {
        "alerts_missed": sum(not any(alert in text for text in sent) for alert in ALERTS.values()),
        "feed_changes_missed": 14 - news,
        "free_runs": rt.journal.value("SELECT count(*) FROM job_runs WHERE outcome = 'free'"),
    }


def start(rt, event, folder):
    if event.kind == "chat":
        conversations.say(rt, "chat", "week", "And what about this?")
    elif event.kind == "ticket":
        folder.mkdir()
        (folder / "data.txt").write_text(DATA)
        tasks.create(rt.journal, GOAL, Spec(workdir=str(folder)), tasks.Origin())
    else:
        (page := rt.home.work / "jobs" / event.kind / "page.txt").parent.mkdir(parents=True, exist_ok=True)
        page.write_text(event.page)
        (heartbeat.poll if event.kind == "heartbeat" else launch.tick)(rt, event.at)


def peer(provider, agent, folder):
    trial, recorded, bill = Trial(agent, folder, provider), {}, Counter()
    for event in week():
        if (key := (event.kind, event.answer, event.commands)) not in recorded:
            (trial.workdir / "page.txt").write_text(event.page)
            provider.load(event.commands, None, answer=event.answer)
            with trial.started(agent.cold_command) as process:
                assert process.wait(300) == 0 and not provider.commands, trial.log.read_text()[-2000:]
            recorded[key] = provider.served
    provider.load([], None)
    for event in week():
        provider.now = event.at
        for call in recorded[event.kind, event.answer, event.commands]:
            bill[event.kind] += provider.bill(call.body, call.reply)[1]
    return bill, {}


def main():
    peers = Path(sys.argv[1]).resolve() if sys.argv[1:] else None
    enter_offline_namespace()
    found = {}
    with Provider() as provider:
        for name, agent in agents(provider.url, peers):
            if name in sys.argv[2:] or not sys.argv[2:]:
                with tempfile.TemporaryDirectory() as temporary:
                    folder = Path(temporary).resolve()
                    bill, counts = conway(provider, folder) if name == "conway" else peer(provider, agent, folder)
                found[name] = {"usd": bill.total(), **bill, **counts}
                print(name, found[name], file=sys.stderr)
    with suppress(KeyError, ValueError):
        found["conway_to_best"] = found["conway"]["usd"] / min(
            f["usd"] for name, f in found.items() if name != "conway"
        )
    print(json.dumps(found))


if __name__ == "__main__":
    main()

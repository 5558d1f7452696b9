"""The heartbeat: `HEARTBEAT.md`, put to the cheap model now and then."""

import re
from datetime import datetime
from pathlib import Path

from conway.context import Runtime
from conway.core import lanes
from conway.core.spec import Spec
from conway.core.types import Lane
from conway.execution import egress
from conway.interfaces import Source
from conway.journal import outbox, tasks
from conway.journal.tasks import Origin
from conway.models.routes import candidates
from conway.owner import answers
from conway.schedule import notes, runs, watch
from conway.schedule.file import HEARTBEAT
from conway.schedule.launch import job_columns
from conway.settings.home import read_text

MAX_CHARACTERS = 20_000
LOOK_EVERY = 5.0
LAST_DONE = "SELECT max(root_id) FROM tasks WHERE job = ? AND state = 'done'"
SCAFFOLDING = re.compile(r"#+(\s.*)?|(```|~~~)\w*|(\d+[.)]|[-*+])?\s*\[[ xX]?\]|\d+[.)]")


def instructions(text: str) -> str:
    """The text without its comments, or nothing if only headings, rules and empty bullets remain."""
    text = re.sub(r"<!--.*?(-->|\Z)", "", text, flags=re.S).strip()
    body = re.sub(r"(?m)^.+\n=+[ \t]*$", "", text)
    lines = [line.strip() for line in body.splitlines()]
    return text if any(re.search(r"[^\W_]", line) and not SCAFFOLDING.fullmatch(line) for line in lines) else ""


def poll(rt: Runtime, now: float | None = None) -> None:
    journal, settings, now = rt.journal, rt.settings.heartbeat, now or rt.clock.now()
    runs.settle(rt, now)
    if run := runs.under_way(journal, HEARTBEAT):
        return _withdraw(rt, run.task_id or 0)
    last = runs.recent(journal, HEARTBEAT, 1)
    if last and abs(now - last[0].slot) < settings.every:  # abs: the clock may have been set back
        return None
    if rt.held() or not settings.is_active(datetime.fromtimestamp(now, rt.settings.zone).time()):
        return None
    if not (text := instructions(read_text(_path(rt), MAX_CHARACTERS))):
        return None
    spec = Spec(model=candidates(rt, "judge")[0])
    with journal.write(durable=True):
        if reason := _busy(rt):
            runs.record(journal, HEARTBEAT, now, "skipped", detail=reason)
            return None
        origin = Origin(HEARTBEAT, str(now), Lane.HEARTBEAT, outbox.OWNER)
        columns = job_columns(rt, HEARTBEAT, spec)
        repeat = watch.as_repeat(rt, HEARTBEAT, goal := f"Heartbeat\n\n{text}", spec, now)
        task = tasks.create(journal, goal, repeat or spec, origin, deliverable="answer", **columns)
        if repeat:
            watch.note_repeat(journal, task)
        if last_done := notes.memory(journal, HEARTBEAT).alerts and journal.value(LAST_DONE, HEARTBEAT):
            egress.inherit(rt, task, last_done)  # it is shown that run's alert
        runs.record(journal, HEARTBEAT, now, "started", task_id=task.id)
    return None


def _busy(rt: Runtime) -> str | None:
    running = [row[0] for row in rt.journal.rows("SELECT lane FROM tasks WHERE state = 'running'")]
    if Lane.OWNER in running or tasks.owner_waits(rt.journal):
        return "The owner's lane was busy"
    return None if lanes.has_slot(Lane.HEARTBEAT, running, rt.settings.concurrency) else "No slot was free"


def _withdraw(rt: Runtime, task_id: int) -> None:
    """Cancel a beat that has lost its slot or has no money, or it would run at some odd hour."""
    with rt.journal.write():
        task = tasks.get(rt.journal, task_id)
        if task.state == "queued" and (reason := task.reason if task.needs else not task.started_at and _busy(rt)):
            answers.cancel(rt, task.id, f"Skipped: {reason}")


def _path(rt: Runtime) -> Path:
    return rt.home.path / "HEARTBEAT.md"


def _every(rt: Runtime) -> float | None:
    return min(LOOK_EVERY, rt.settings.heartbeat.every / 4) if _path(rt).exists() else None


SOURCE = Source(HEARTBEAT, _every, poll)

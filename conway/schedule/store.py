"""The jobs in force. The journal keeps the last good form of each, so a broken file stops none, even over a restart."""

import json
import time
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any
from zoneinfo import ZoneInfo

from conway.context import Runtime
from conway.errors import ConwayError
from conway.journal.db import Journal
from conway.schedule import file, times
from conway.schedule.file import Job
from conway.settings.home import file_stamp, write_text
from conway.util.text import one_line

MAX_ERRORS = 5
SAVING = 60.0  # seconds; some editors take a file away for a moment to save it
WHOLE_FILE = ""  # in place of an id, for a problem that no one job has


@dataclass(frozen=True)
class StoredJob:
    definition: Job
    timing: str
    next_at: float | None
    errors: int
    removed_at: float | None

    @property
    def is_on(self) -> bool:
        return self.definition.enabled and self.errors < MAX_ERRORS


def find(rt: Runtime, name: str) -> StoredJob | None:
    return rt.journal.one(StoredJob, "SELECT * FROM jobs WHERE id = ? AND removed_at IS NULL", name)


def get(rt: Runtime, name: str) -> StoredJob:
    """Return a job, or raise if its entry is broken.

    For a command of the owner's, who should hear of a bad edit rather than be served the form before it.
    """
    found = sync(rt)
    if problem := found.get(name) or found.get(WHOLE_FILE):
        raise ConwayError(problem)
    if entry := find(rt, name):
        return entry
    raise ConwayError(f"There is no job {name}. `conway cron list` shows them.")


def coming(rt: Runtime, entry: StoredJob, after: float, count: int) -> list[str]:
    schedule, zone = entry.definition.schedule, rt.settings.zone
    slots = times.occurrences(schedule, zone, after, entry.next_at or after)
    return [times.local(slot, schedule.zone(zone)) for slot in islice(slots, count)]


def problems(rt: Runtime) -> dict[str, str]:
    """What was wrong with the file when it was last read, by job."""
    return dict(rt.journal.get("jobs:problems", {}))


def sync(rt: Runtime, now: float | None = None) -> dict[str, str]:
    """Take up edits to the file, and return its problems. If it is unchanged, this neither reads nor writes."""
    journal = rt.journal
    if journal.get("jobs:stamp") != _stamp(rt):
        with journal.write():
            journal.put("jobs:stamp", _stamp(rt))
            journal.put("jobs:problems", _take_up(rt, now or time.time()))
    return problems(rt)


def add(rt: Runtime, values: dict[str, Any], replace: bool = False) -> StoredJob:
    """Add a job, or with `replace` change these keys of one that exists."""
    with _editing(rt) as entries:
        job = vet_new(rt, values, replace)
        if replace:
            _named(entries, job.id)[0].update(values)
        else:
            entries.append(values)
    return rt.journal.all(StoredJob, "SELECT * FROM jobs WHERE id = ?", job.id)[0]


def vet_new(rt: Runtime, values: dict[str, Any], replace: bool = False) -> Job:
    entries = file.read(rt.home)["jobs"]
    if replace:
        values = _named(entries, file.name_of(values))[0] | values
    try:
        job = _vet(rt, values)
    except ConwayError as error:
        raise ConwayError(f"Job {one_line(file.name_of(values), 60)}: {error}") from None
    if not replace and _folded(job.id) in {_folded(file.name_of(entry)) for entry in entries}:
        raise ConwayError(f"There is already a job {job.id}. Choose another id, or remove that one.")
    if times.following(job.schedule, rt.settings.zone, now := time.time(), now) is None:
        raise ConwayError(f"Job {job.id}: {job.schedule.at} is in the past")
    return job


def is_in_file(rt: Runtime, name: str) -> bool:
    return name in map(file.name_of, file.read(rt.home)["jobs"])


def switch(rt: Runtime, name: str, on: bool) -> None:
    with _editing(rt) as entries:
        if on:
            get(rt, name)  # an entry with a mistake cannot be switched on
        for entry in _named(entries, name):
            entry.pop("enabled", None) if on else entry.update(enabled=False)
        if on:
            rt.journal.run(
                "UPDATE jobs SET timing = iif(errors < ?, timing, ''), errors = 0 WHERE id = ?", MAX_ERRORS, name
            )


def remove(rt: Runtime, name: str) -> list[Any]:
    """Remove a job, and return its entries in the file."""
    with _editing(rt) as entries:
        for entry in (removed := _named(entries, name)):
            entries.remove(entry)
        rt.journal.run("UPDATE jobs SET removed_at = 0 WHERE id = ?", name)
    return removed


def file_text(journal: Journal) -> str:
    """Return the journal's jobs as `CRON.json` would hold them, or nothing if it has none."""
    stored = journal.all(StoredJob, "SELECT * FROM jobs WHERE removed_at IS NULL ORDER BY id")
    entries = [each.definition.model_dump(exclude_defaults=True) for each in stored]
    return _as_text({"jobs": entries}) if entries else ""


def _named(entries: list[Any], name: str) -> list[Any]:
    if found := [entry for entry in entries if name and file.name_of(entry) == name]:
        return found
    raise ConwayError(f"There is no job {name}. `conway cron list` shows them.")


@contextmanager
def _editing(rt: Runtime) -> Iterator[list[Any]]:
    with rt.journal.write(durable=True):  # which also makes two editors take turns
        document = file.read(rt.home)
        yield document["jobs"]
        text = _as_text(document)
        if len(document["jobs"]) > file.MAX_JOBS or len(text) > file.MAX_CHARACTERS:
            raise ConwayError(f"CRON.json may hold {file.MAX_JOBS:,} jobs and {file.MAX_CHARACTERS:,} characters")
        write_text(file.path(rt.home), text)
        rt.journal.put("jobs:stamp", "edited")
        sync(rt)


def _as_text(document: dict[str, Any]) -> str:
    return json.dumps(document, indent=2, ensure_ascii=False).encode(errors="backslashreplace").decode() + "\n"


def _stamp(rt: Runtime) -> str | None:
    stamp = file_stamp(file.path(rt.home))
    return stamp and f"{stamp} {rt.settings.zone}"


def _vet(rt: Runtime, values: Any) -> Job:
    job = file.make_job(values)
    if any(rt.mask(text) != text for text in (job.id, job.when or "", job.payload.message, job.payload.path)):
        raise ConwayError("it holds a secret's value, which the journal would mask. Use a variable.")
    return job


def _folded(name: str) -> str:
    """Fold an id's case and accents. Ids name folders, and a Mac's disk takes such spellings for one."""
    return unicodedata.normalize("NFC", name).casefold()


def _take_up(rt: Runtime, now: float) -> dict[str, str]:
    journal, zone = rt.journal, rt.settings.zone
    try:
        entries = file.read(rt.home)["jobs"]
    except ConwayError as error:
        return {WHOLE_FILE: str(error)}
    names = [file.name_of(entry) for entry in entries]
    uses, found = Counter(map(_folded, names)), {}
    for number, (name, values) in enumerate(zip(names, entries, strict=True), 1):
        try:
            job = _vet(rt, values)
            if uses[_folded(name)] > 1:
                raise ConwayError("two jobs have this id")
        except ConwayError as error:
            found[name] = f"{file.path(rt.home)}: job {one_line(name, 60) or f'number {number}'}: {error}"
            if isinstance(values, dict) and values.get("enabled") is False and (last_good := find(rt, name)):
                _store(rt, last_good.definition.model_copy(update={"enabled": False}), zone, now)
        else:
            _store(rt, job, zone, now)
    if WHOLE_FILE not in found:  # an entry that has lost its id may be any job that seems to be gone
        sql = "UPDATE jobs SET removed_at = ? WHERE removed_at IS NULL AND id NOT IN (SELECT value FROM json_each(?))"
        journal.run(sql, now, names)
    return found


def _store(rt: Runtime, job: Job, zone: ZoneInfo, now: float) -> None:
    schedule = job.schedule
    timing = f"{schedule} {'' if schedule.every else schedule.zone(zone)} {job.enabled}"
    old = rt.journal.one(StoredJob, "SELECT * FROM jobs WHERE id = ?", job.id)
    if old and old.removed_at is not None and now - old.removed_at > SAVING:
        old = None
    errors = old.errors if old and old.definition.enabled >= job.enabled else 0
    had_no_slot = old and old.next_at is None and old.definition.schedule == schedule
    if not job.enabled or errors >= MAX_ERRORS:
        next_at = None
    elif old and old.timing == timing:
        next_at = old.next_at
    elif schedule.at and had_no_slot and old and old.is_on:
        next_at = None  # it has had its one run, whichever zone the owner moves to
    elif schedule.at and not had_no_slot:  # even in the past: it is then a missed slot
        next_at = times.following(schedule, zone, 0, 0)
    elif old and old.next_at is not None and old.next_at <= now:  # an edit does not cancel a run that is owed
        next_at = old.next_at
    else:
        next_at = times.following(schedule, zone, now, now)
    if old != StoredJob(job, timing, next_at, errors, None):
        rt.journal.run("REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, NULL)", job.id, job, timing, next_at, errors)

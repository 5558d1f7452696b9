"""Put another copy of the journal in place of this one, and make it fit this machine."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from conway.core.prompts import action
from conway.core.states import Transition
from conway.core.types import Task
from conway.errors import ConwayError
from conway.journal import faults, steps, tasks
from conway.journal.db import APPLICATION_ID, Journal, migrations
from conway.settings.home import Home

LAG = "The journal was restored from a copy that may lag"


def copy(source: Path, target: Path) -> None:
    """Copy one journal over another.

    As one transaction, so that a crash leaves the old or the new, and other processes may have either open.
    """
    with closing(sqlite3.connect(source, timeout=30)) as old, closing(sqlite3.connect(target, timeout=30)) as new:
        new.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        old.backup(new)
        new.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def install(home: Home, incoming: Path, kind: str) -> Path | None:
    """Put a journal in place, and return where the old one is kept, if there was one."""
    try:
        vet(incoming)
        kept = _keep(home, kind) if home.journal.exists() else None
        copy(incoming, home.journal)
    except (sqlite3.Error, OSError) as error:
        raise ConwayError(f"Could not put the journal in place: {error}") from None
    finally:
        discard(incoming)
    faults.forget_damage(home)
    Journal(home).close()  # migrates it
    return kept


def draft(home: Home, incoming: Path, mask: Callable[[str], str]) -> Journal:
    """Open a copy that is not yet in place."""
    vet(incoming)
    return _open(home, incoming, mask)


def empty(home: Home) -> None:
    discard(blank := home.run / "incoming.db")
    _open(home, blank, str).close()
    copy(blank, home.journal)
    discard(blank)


def _open(home: Home, path: Path, mask: Callable[[str], str]) -> Journal:
    stand_in = Home(home.path)
    stand_in.journal = path
    return Journal(stand_in, mask)


def discard(database: Path) -> None:
    for path in database.parent.glob(f"{database.name}*"):
        path.unlink(missing_ok=True)


def vet(path: Path) -> None:
    with closing(sqlite3.connect(path)) as db:
        owner, version = db.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
    if owner != APPLICATION_ID:
        raise ConwayError("The copy is not a Conway journal")
    if version > len(migrations()):
        raise ConwayError("The copy was written by a newer Conway. Upgrade this one.")


def _keep(home: Home, kind: str) -> Path:
    kept = home.archive_dir(kind) / home.journal.name
    try:
        copy(home.journal, kept)
    except sqlite3.DatabaseError as error:
        discard(kept)
        if not faults.is_damage(error):
            kept.parent.rmdir()
            raise
        for path in home.path.glob(f"{home.journal.name}*"):  # SQLite cannot read it, so it is kept as it is
            path.rename(kept.with_name(path.name))
    return kept


def last_task(journal: Journal) -> int:
    return int(journal.value("SELECT coalesce(max(id), 0) FROM tasks"))


def hold_open_tasks(journal: Journal, why: str = LAG) -> int:
    """Make open tasks wait for the owner, and count them. They may have gone further than the copy shows."""
    with journal.write(durable=True):
        found = journal.all(Task, "SELECT * FROM tasks WHERE state IN ('queued', 'running')")
        for task in found:
            tasks.move(journal, task, _hold(journal, task, why))
    return len(found)


def _hold(journal: Journal, task: Task, why: str) -> Transition:
    step = steps.last(journal, task.id)
    if step and step.state in ("new", "choosing", "chosen", "executing") and (step.tool or task.is_routine):
        columns = steps.Columns(effect="outside", intent_at=step.intent_at or time.time(), approved=None)
        columns |= steps.Columns(state="unknown", receipt="unknown", output=f"{why}, so its outcome is unknown.")
        if not step.tool:
            given = task.spec.steps[task.routine_at or 0]
            columns |= {"tool": given.tool, "args": given.args, "author": "pinned" if given.sandbox else "owner"}
        steps.save(journal, step, **columns | steps.Columns(attempt=step.attempt + 1))
        what = action(steps.get(journal, step.id))
        return Transition("waiting", f"{why}. Step {step.n}, and later ones, may have happened:\n{what}", "resolve")
    return Transition("waiting", f"{why}, and this task may have run since. Approve it to let it go on.", "approval")

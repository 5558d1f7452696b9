"""Remove old snapshots, and the task folders that hold nothing of their own."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from conway.context import Runtime
from conway.core.states import ENDED
from conway.errors import Refused
from conway.execution import snapshot
from conway.execution.repository import git
from conway.interfaces import Source
from conway.journal import tasks
from conway.projects import store

EVERY = 3600.0


def prune(rt: Runtime) -> None:
    snapshot.prune(rt.home)
    before = time.time() - snapshot.KEPT_DAYS * 86400
    for folder in rt.home.work.glob("[0-9]*"):
        sql = "SELECT state FROM tasks WHERE id = ? AND workdir = ? AND updated_at < ?"
        if folder.name.isdecimal() and rt.journal.value(sql, folder.name, str(folder), before) in ENDED:
            with suppress(OSError, Refused):
                if _is_handed_over(rt, folder):
                    shutil.rmtree(folder)
                else:
                    folder.rmdir()


def _is_handed_over(rt: Runtime, folder: Path) -> bool:
    """Return whether it is the checkout of a task that is done, and has no commit that the owner was not given."""
    known = store.get(rt.journal, int(folder.name))
    if not known or rt.journal.value("SELECT state FROM tasks WHERE id = ?", known.task_id) != "done":
        return False
    if (folder / ".gitmodules").exists() and tasks.get(rt.journal, known.task_id).proof == "owner":
        return False  # it may have changes inside a submodule
    is_clean = not git("status", "--porcelain", "--ignore-submodules", cwd=folder)
    return is_clean and git("rev-parse", "HEAD", cwd=folder).strip() == (known.delivered or known.base)


PRUNE = Source("snapshots", lambda rt: EVERY if rt.home.work.exists() else None, prune, is_upkeep=True)

"""Which request of each task the terminal showed last, so that `approve` allows no other in its place."""

import sys
from contextlib import suppress
from pathlib import Path

from conway.cli.output import progress
from conway.context import Runtime
from conway.core.types import Task
from conway.journal import steps


def note(rt: Runtime, task: Task) -> None:
    """Record that the owner was shown what a task asks, if it asks anything."""
    if task.state in ("waiting", "review"):
        with suppress(OSError):  # a full disk must not keep a task from being shown
            _path(rt, task).write_text(repr(task.updated_at))


def clear(rt: Runtime, task: Task) -> None:
    _path(rt, task).unlink(missing_ok=True)


def require(rt: Runtime, task: Task) -> None:
    """Show a task's request and raise Stale, if the owner may mean an earlier one.

    That is so if the terminal showed one that was not answered here, or if a person approves a further step unseen.
    """
    from conway.core.reports import summary
    from conway.owner.answers import Stale

    if task.state not in ("waiting", "review") or task.needs not in ("approval", "review", "budget"):
        return
    if (path := _path(rt, task)).exists():
        is_seen = path.read_text() in (repr(task.updated_at), "")
    else:
        earlier = [step for step in steps.of_task(rt.journal, task.id) if step.asked and step.state != "held"]
        is_seen = not (earlier and sys.stdin.isatty())
    if not is_seen:
        progress(summary(task), "yellow")
        note(rt, task)
        raise Stale(f"Task {task.id} now asks for the above, so nothing was done. To allow it, approve again.")


def _path(rt: Runtime, task: Task) -> Path:
    return rt.home.run / f"shown-{task.root_id}"

"""The tasks that have stopped and wait to be indexed."""

import time

from conway.journal import tasks
from conway.journal.db import Journal
from conway.memory import index, pin_job


def is_behind(journal: Journal) -> bool:
    return bool(journal.value("SELECT EXISTS (SELECT 1 FROM memory_queue)"))


def catch_up(journal: Journal, limit: int, pause: float = 0) -> None:
    """Index the tasks that wait, and offer to pin any job that has become steady.

    Each task is a short transaction with a pause after it, so that steps get their turn at the journal.
    """
    for (task_id,) in journal.rows("SELECT task_id FROM memory_queue ORDER BY task_id LIMIT ?", limit):
        index.add(journal, task := tasks.get(journal, task_id))
        if task.job and task.state == "done":
            pin_job.suggest(journal, task)
        time.sleep(pause)

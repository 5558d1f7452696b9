"""The acting model's turns, and the files that it was shown."""

import json

from conway.core.messages import Call, File, Turn
from conway.core.types import Step
from conway.journal.db import Journal


def of_task(journal: Journal, task_id: int) -> list[Turn]:
    return journal.all(Turn, "SELECT * FROM turns WHERE task_id = ? ORDER BY n", task_id)


def save(journal: Journal, turn: Turn) -> None:
    with journal.write():
        journal.run("DELETE FROM turns WHERE task_id = ? AND n = ?", turn.task_id, turn.n)
        journal.insert("turns", **vars(turn))


def calls_after(journal: Journal, step: Step) -> list[Call]:
    """Return the calls that follow a step's own in the same reply."""
    if step.turn is None:
        return []
    calls = journal.value("SELECT calls FROM turns WHERE task_id = ? AND n = ?", step.task_id, step.turn)
    return [Call(**call) for call in json.loads(calls or "[]")[step.n - step.turn + 1 :]]


def show_file(journal: Journal, step: Step, file: File) -> None:
    values = (step.task_id, step.n, file.media_type, file.max_tokens, file.data)
    journal.run("REPLACE INTO shown_files VALUES (?, ?, ?, ?, ?)", *values)


def shown_files(journal: Journal, task_id: int, since: int) -> dict[int, File]:
    """Return the files shown from step `since` on, by the number of their step."""
    sql = "SELECT n, media_type, data, max_tokens FROM shown_files WHERE task_id = ? AND n >= ?"
    return {n: File(*file) for n, *file in journal.rows(sql, task_id, since)}


def drop_files(journal: Journal, task_id: int, since: int = 0) -> bool:
    """Remove the files shown from step `since` on, and return whether there were any."""
    return bool(journal.run("DELETE FROM shown_files WHERE task_id = ? AND n >= ?", task_id, since))

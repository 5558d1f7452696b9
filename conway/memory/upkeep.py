"""The work that memory does in the background: indexing, retention, and finishing what `forget` began."""

import time

from conway.context import Runtime
from conway.core.states import ENDED
from conway.core.types import OWNER_WORDS, Step, StepKind
from conway.errors import Transient
from conway.interfaces import Source, tool_of
from conway.journal import erase, tasks
from conway.memory import backlog, embeddings, forget, index

BATCH = 1000
PAUSE = 0.01
LOOK_AGAIN = 60.0
_mirrored: set[str | None] = set()  # a database is filled at the start, so that no search has to do it


def words_due(rt: Runtime) -> float | None:
    return 0 if backlog.is_behind(rt.journal) or _expired(rt, 1) else None


def keep_words(rt: Runtime, limit: int | None = None) -> None:
    """Add ended tasks to the word index.

    With a `limit`, that many tasks at full speed. Without, a batch that leaves most of the time to steps.
    """
    limit, pause = (limit, 0.0) if limit else (BATCH, PAUSE)
    backlog.catch_up(rt.journal, limit, pause)
    for task_id in _expired(rt, limit):
        _trim(rt, task_id)
        time.sleep(pause)


def meaning_due(rt: Runtime) -> float | None:
    url = rt.settings.memory.postgres_url
    return 0 if embeddings.is_behind(rt) or (url and url not in _mirrored and embeddings.is_ready(rt)) else None


def keep_meaning(rt: Runtime) -> None:
    embeddings.fetch(rt)
    embeddings.catch_up(rt, BATCH)
    _mirrored.add(rt.settings.memory.postgres_url)
    embeddings.mirror(rt)


def scrub_due(rt: Runtime) -> float | None:
    return LOOK_AGAIN if rt.journal.get(forget.OWED) else None


def scrub(rt: Runtime) -> None:
    if owed := forget.scrub(rt):
        raise Transient(f"Forgotten content may still be in: {', '.join(owed)}", LOOK_AGAIN)


def _expired(rt: Runtime, limit: int) -> list[int]:
    if (keep := rt.settings.memory.keep_output) is None:
        return []
    sql = "SELECT task_id FROM memories WHERE NOT trimmed AND ended_at < ? LIMIT ?"
    return [row[0] for row in rt.journal.rows(sql, rt.clock.now() - keep, limit)]


def _is_speech(step: Step) -> bool:
    return tool_of(step).asks_owner or step.tool in (StepKind.MESSAGE, *OWNER_WORDS)


def _trim(rt: Runtime, task_id: int) -> None:
    """Remove old tasks' raw output, from the word index too.

    The goal, steps, verdicts, result and the owner's words stay.
    """
    journal = rt.journal
    with journal.write():
        task = tasks.get(journal, task_id)
        if task.state in ENDED:  # any other is indexed, and so looked at, again
            erase.raw_output(journal, task_id, keep=_is_speech)
            index.add(journal, task)
        journal.run("UPDATE memories SET trimmed = 1 WHERE task_id = ?", task_id)


# Each has its own thread, so a download holds up no indexing.
WORDS = Source("memory", words_due, keep_words, is_upkeep=True)
EMBEDDINGS = Source(embeddings.PART, meaning_due, keep_meaning, is_upkeep=True)
SCRUB = Source("forget", scrub_due, scrub, is_upkeep=True)

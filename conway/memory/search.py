"""Find tasks by their words and, where it is set up, by the meaning of their goals."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from conway.context import Runtime
from conway.core.types import Step, Task
from conway.errors import ConwayError
from conway.journal import steps, tasks
from conway.journal.db import Journal
from conway.memory import backlog, embeddings, index, words
from conway.util.text import one_line

CANDIDATES = 60
IN_STEPS = 0.95  # what a word is worth outside the goal
UNRELATED = 0.25  # goals whose vectors are no closer than this have nothing in common
BY_WORDS = 0.8  # what holding every word adds to closeness of meaning


@dataclass(frozen=True)
class Match:
    goal_id: int
    task_id: int | None  # None: the goal matches, and so does each task that has it
    covered: float  # the share of the text's words that it holds, rare ones counting more
    alike: float  # how far the goal and the text are the same words, both ways
    close: float  # the cosine of their vectors

    @property
    def score(self) -> float:
        """Return how well it matches. The power is there since a few shared words say little, and all of them a lot."""
        return max(self.close - UNRELATED, 0) + BY_WORDS * (0.9 * self.covered + 0.1 * self.alike) ** 4


@dataclass(frozen=True)
class Hit:
    task: Task
    excerpt: str  # plain text: where the words occur, or else the start of the result
    score: float


def search(rt: Runtime, text: str, limit: int = 20, catch_up: int = 2000) -> list[Hit]:
    """The best tasks first. Every matching goal comes once before any comes again.

    Up to `catch_up` tasks that wait to be indexed are indexed first; -1 is all.
    """
    journal = rt.journal
    close: dict[int, float] = {}
    with suppress(ConwayError):  # a node that is not active may read its journal, but not write to it
        backlog.catch_up(journal, catch_up)
        close = embeddings.nearest(rt, text)
    scores: dict[int, tuple[int, float]] = {}
    runs: Counter[int] = Counter()
    for match in matches(journal, text, close, limit=max(limit, CANDIDATES)):
        sql = "SELECT task_id FROM memories WHERE goal_id = ? ORDER BY task_id DESC LIMIT ?"
        ids = [match.task_id] if match.task_id else [row[0] for row in journal.rows(sql, match.goal_id, limit)]
        for task_id in ids:
            if task_id not in scores:
                scores[task_id] = (min(runs[match.goal_id], 1), match.score)
                runs[match.goal_id] += 1
        if len(runs) >= limit:
            break
    found = [tasks.get(journal, task_id) for task_id in sorted(scores, key=lambda key: scores[key][0])[:limit]]
    return [
        Hit(task, excerpt(task, steps.of_task(journal, task.id), text), round(scores[task.id][1], 4)) for task in found
    ]


def matches(
    journal: Journal, text: str, close: dict[int, float], in_history: bool = True, limit: int = CANDIDATES
) -> list[Match]:
    """Fuse the ranking by words with `close`, which has the cosines of the nearest goals."""
    terms = words.terms(text)
    in_goals = words.look_up(journal, "goal_words", terms)
    in_steps = words.look_up(journal, "story_words", terms) if in_history else [words.Postings(set(), 0)] * len(terms)
    pairs = list(zip(in_goals, in_steps, strict=True))
    weights = [history.weight if history.rows and not goal.rows else goal.weight for goal, history in pairs]
    total = sum(weights) or 1
    candidates = journal.rows(
        "SELECT id, NULL, size FROM memory_goals WHERE id IN (SELECT value FROM json_each(?)) UNION ALL "
        "SELECT id, task_id, size FROM memories JOIN memory_goals ON id = goal_id "
        "WHERE task_id IN (SELECT value FROM json_each(?))",
        [*words.best(in_goals, limit), *(goal_id for goal_id, cosine in close.items() if cosine > UNRELATED)],
        words.best(in_steps, limit),
    )
    found = []
    for goal_id, task_id, size in candidates:
        shared = [weight for weight, (goal, _) in zip(weights, pairs, strict=True) if goal_id in goal.rows]
        besides = sum(
            weight
            for weight, (goal, history) in zip(weights, pairs, strict=True)
            if task_id in history.rows and goal_id not in goal.rows
        )
        if besides or task_id is None:
            alike = math.sqrt(sum(shared) / total * min(len(shared) / max(size, 1), 1))
            covered = (sum(shared) + IN_STEPS * besides) / total
            found.append(Match(goal_id, task_id, covered, alike, close.get(goal_id, 0)))
    return sorted(found, key=lambda match: (match.score, match.task_id or 0, match.goal_id), reverse=True)


def excerpt(task: Task, history: Sequence[Step], text: str, length: int = 160) -> str:
    """The passage around the first of the text's words that the task's title lacks."""
    title = words.unaccented(task.title).casefold()
    if stems := [stem for term in words.terms(text) if (stem := term[: max(4, len(term) - 3)]) not in title]:
        pattern = re.compile(rf"(?<![a-z0-9])(?:{'|'.join(stems)})", re.I)
        for passage in (task.goal, *index.passages(task, history)):
            if found := pattern.search(words.unaccented(passage)):
                start = max(found.start() - length // 4, 0)
                return ("…" if start else "") + one_line(passage[start:], length)
    return one_line(task.result or task.reason or "", length)

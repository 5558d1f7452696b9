"""Tasks, steps and checks, as the journal holds them. `docs/journal.md` describes each field."""

import re
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from conway.core.messages import File
from conway.core.spec import MAX_GOAL, CheckSpec, Deliverable, Spec
from conway.core.states import Needs, TaskState
from conway.settings.strict import Strict

FORGOTTEN = "(forgotten)"  # the goal of a task whose content was removed
NO_PROPOSAL = re.compile(r"\W*((null|nil|none|no|false|n/?a|(none|not) (needed|required|applicable))\W*)?", re.I)

# A step moves along the first six, and closes with one of the rest.
StepState = Literal[
    "new", "choosing", "chosen", "executing", "executed", "evaluating",
    "held", "unknown", "done", "failed", "denied", "interrupted", "cancelled",
]  # fmt: skip

# read: changes nothing. local: changes only the workdir or the journal. outside: changes the world.
Effect = Literal["read", "local", "outside"]

# What is known of an outside effect. doubtful: it failed, but may have happened in part.
Receipt = Literal["acknowledged", "rejected", "doubtful", "unknown"]
# Why a report was sent back: a check fails, or the proof falls short.
Objection = Literal["checks", "proof"]


class StepKind(StrEnum):
    """What a step's `tool` holds if the step is no call of one."""

    MESSAGE = "message"  # the model's report
    INVALID = "invalid"  # a reply that could not be run
    REPLY = "reply"  # the owner's answer
    FOLLOW_UP = "follow_up"  # the owner's next request, after the task was done
    CHECKS = "checks"  # the checks that proved the request before that
    SUBTASK = "subtask"  # how a sub-task ended
    WHEN = "when"  # the output of a job's `when` command
    MOVED = "moved"  # the task went on on the other machine


OWNER_WORDS = (StepKind.REPLY, StepKind.FOLLOW_UP)


class Lane(IntEnum):
    OWNER = 0
    INBOX = 1
    JOB = 2
    HEARTBEAT = 3


@dataclass(frozen=True)
class Task:
    id: int
    root_id: int
    parent_id: int | None
    depth: int
    goal: str
    spec: Spec
    workdir: str
    source: str
    source_key: str | None
    channel: str | None
    address: str | None
    job: str | None
    job_day_usd: float | None
    lane: int
    priority: int
    deadline: float | None
    rank: int
    state: TaskState
    needs: Needs | None
    reason: str | None
    due_at: float
    runner: str | None
    plan: list[str]
    deliverable: Deliverable | None
    routine_at: int | None
    counted_from: int
    confidential: bool
    has_strangers_text: bool
    budget_usd: float | None
    proof: str | None
    result: str | None
    cost_usd: float
    created_at: float
    started_at: float | None
    updated_at: float

    @property
    def title(self) -> str:
        line = self.goal.partition("\n")[0]
        return line if len(line) <= 100 else line[:99] + "…"

    @property
    def is_routine(self) -> bool:
        """Whether its next step comes from the owner's list, and not from the model."""
        return self.routine_at is not None


@dataclass(frozen=True)
class Step:
    id: int
    task_id: int
    n: int
    state: StepState
    attempt: int
    runner: str | None
    waits: int
    due_at: float
    published_at: float
    author: Literal["owner", "pinned", "model", "conway"]
    thought: str
    tool: str | None
    args: dict[str, Any]
    effect: Effect
    fingerprint: str | None
    asked: str | None
    approved: str | None
    can_remember: bool
    intent_at: float | None
    failing: list[int]
    ok: bool | None
    exit_code: int | None
    receipt: Receipt | None
    score: float | None
    status: str | None
    reason: str | None
    evidence: str | None
    evidence_found: bool | None
    proposal: str | None
    feedback: str | None
    turn: int | None
    findings: dict[str, Any]
    changes: list[str]
    is_news: bool
    objection: Objection | None
    cost_usd: float
    created_at: float
    updated_at: float
    output: str
    ran: str = ""
    is_planted: bool = False  # it read a file in which the model had left a URL


@dataclass(frozen=True)
class Check:
    id: int
    task_id: int
    author: Literal["owner", "model", "command"]
    spec: CheckSpec
    command: dict[str, Any]
    before: bool | None
    passed: bool | None
    blind: bool
    fresh: bool
    place: str | None
    seconds: float | None
    ran_at: float | None
    before_output: str
    dropped_because: str | None
    output: str

    @property
    def proves(self) -> bool:
        """Return whether it went from failing to passing, and not merely by moving to where it cannot see."""
        return self.before is False and bool(self.passed) and not (self.blind and self.place == "sandbox")


@dataclass(frozen=True)
class Outcome:
    output: str
    ok: bool = True
    exit_code: int | None = None
    receipt: Receipt | None = None
    file: File | None = None  # to show to the model


def _text_or_none(proposal: Any) -> Any:
    """Read a judge's optional text, which it may wrap in an object or a list, or spell out as "none"."""
    if isinstance(proposal, dict | list):
        parts = proposal.values() if isinstance(proposal, dict) else proposal
        return "\n".join(filter(None, map(_text_or_none, parts))) or None
    if not isinstance(proposal, str) or NO_PROPOSAL.fullmatch(proposal):
        return None
    return proposal.strip()[:MAX_GOAL]


def _lower(word: Any) -> str:
    return str(word).lower()


class Verdict(Strict):
    model_config = ConfigDict(extra="ignore")

    reason: str = Field(description="what you found, in a sentence or two")
    evidence: str = Field(description="one short passage, copied exactly from an output, a file or a check's result")
    status: Annotated[Literal["done", "in_progress", "failed"], BeforeValidator(_lower)] = Field(
        description="done: the whole goal is met, and no answer is still owed. failed: the step failed, or it gave up"
    )
    score: float = Field(ge=0, le=1, description="0 to 1. Above 0.8: sure. Below 0.5: a wrong approach")
    wanted: Annotated[Deliverable, BeforeValidator(_lower)] | None = Field(
        None, description="whether the goal asks only for words, or for any change or action"
    )
    uncovered: Annotated[str | None, BeforeValidator(_text_or_none)] = Field(
        None, description="if done, any part of a wanted change that no check or receipt shows"
    )
    rightly_withdrawn: bool | None = Field(
        None, description="if checks were withdrawn: true if they were wrong, and not the work"
    )
    decomposition_proposal: Annotated[str | None, BeforeValidator(_text_or_none)] = Field(
        None, description="a sub-task's goal, only if one must come first"
    )

"""Prompts, built from the journal for every call, and the wording of steps and checks that they share."""

import json
from functools import cache
from importlib.resources import files
from typing import Any

from conway.core.spec import SHELL_TOOL
from conway.core.types import OWNER_WORDS, Check, Step
from conway.util.text import clip, one_line

PAGE = 30_000  # characters of one output that the acting model sees


@cache
def text(name: str) -> str:
    return files(__name__).joinpath(f"{name}.md").read_text(encoding="utf-8").strip()


def action(step: Step) -> str:
    """Return a step's call on one line, for people and models alike."""
    if step.tool == SHELL_TOOL and set(step.args) == {"command"}:
        return f"$ {step.args['command']}"
    return f"{step.tool} {json.dumps(step.args, ensure_ascii=False)}" if step.args else step.tool or "…"


def ending(step: Step) -> str:
    if step.state in ("unknown", "denied", "interrupted", "cancelled"):
        return step.state
    return f"exit {step.exit_code}" if step.exit_code is not None else "ok" if step.ok else "failed"


def result(step: Step, limit: int = PAGE) -> str:
    return f"[{ending(step)}] {clip(step.output.rstrip(), limit)}".rstrip()


def standing(check: Check, name: str | None = None) -> str:
    now = {True: "passes", False: "fails", None: "cannot run"}[check.passed]
    if not check.fresh:
        now += " as last run"
    if check.before:
        now += " (guard: passed before the work too)"
    elif check.proves:
        now += " (failed before the work)"
    output = clip(check.output.strip(), 600)
    return f"{name or check.spec}: {now}" + (f". It printed: {output}" if output else "")


def retold(step: Step, limit: int) -> str:
    """Return a step as text. The indent keeps an output from passing itself off as a step or as the owner."""
    if step.tool in OWNER_WORDS:
        return f"{step.n}. The owner says: {step.output}"
    parts = (f"{step.n}. {clip(action(step), limit)}", result(step, limit))
    return "\n".join(part.replace("\n", "\n ") for part in parts)


def in_brief(step: Step) -> str:
    return f"{step.n}. {one_line(action(step), 120)} → {one_line(result(step), 120)}"


def file_heads(survey: dict[str, Any]) -> list[str]:
    return [f"<file {json.dumps(name)}>\n{head}\n</file>" for name, head in survey.get("heads", {}).items()]

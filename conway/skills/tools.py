"""What the model knows of skills: their list, the tool that loads one, and the tool that keeps a new one."""

import json
import re
from pathlib import Path
from typing import Annotated

from pydantic import Field

from conway.context import Runtime, StepContext
from conway.core import places
from conway.core.types import Outcome, Task
from conway.errors import Refused
from conway.execution import sandbox
from conway.interfaces import Intent, Tool
from conway.journal import health, tasks
from conway.schedule import consent
from conway.settings.strict import Strict
from conway.skills import library
from conway.skills.parse import FILE, MAX_DESCRIPTION, Skill, plain_name
from conway.tools.changes import tell_owner
from conway.util.text import one_line

MAX_DESCRIPTIONS = 20_000  # characters in the prompt, shared among all skills
MAX_LISTED_FILES = 60
OWN_FOLDER = re.compile(r"\{baseDir\}|\$\{(?:HERMES|CLAUDE)_SKILL_DIR\}")


class Load(Strict):
    name: str


class Save(Strict):
    name: str = Field(pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$", max_length=64, description="such as weekly-report")
    description: str = Field(min_length=1, max_length=MAX_DESCRIPTION, description="what it does, and when to use it")
    body: str = Field(min_length=1, max_length=20_000, description="the steps, in Markdown")
    scripts: dict[Annotated[str, Field(pattern=r"^\w[\w.-]{0,63}$")], str] = Field(
        default_factory=dict, description="file name to text, kept in {baseDir}/scripts"
    )


def lacks(rt: Runtime, skill: Skill) -> list[str]:
    return skill.lacks(sandbox.search_path(rt.settings.sandbox.read))


def directory(ctx: StepContext) -> str | None:
    """List the skills for the model, and put the owner's broken ones on Health."""
    found, journal = _find(ctx), ctx.rt.journal
    if broken := [problem for folder, problem in found.problems.items() if not _is_in_workdir(ctx, folder)]:
        health.record(journal, "skills", one_line("; ".join(broken), 1000))
    else:
        health.remove(journal, "skills")
    shown = [skill for skill in found.skills.values() if skill.is_advertised]
    if any(_is_in_workdir(ctx, skill.folder) for skill in shown):
        tasks.note_strangers_text(journal, ctx.task)
    lines = []
    for skill in shown:
        lines.append(f"- {skill.name}: {one_line(skill.description, max(MAX_DESCRIPTIONS // len(shown), 60))}")
        if lacking := lacks(ctx.rt, skill):
            lines[-1] += f" (The sandbox lacks {', '.join(lacking)}.)"
    return "\n".join(["Skills. If one fits the task, load it with skill first:", *lines]) if lines else None


def load(ctx: StepContext, args: Load) -> Outcome:
    found = _find(ctx)
    if not (skill := found.skills.get(plain_name(args.name))):
        broken = [problem for folder, problem in found.problems.items() if folder.name == args.name]
        raise Refused(broken[0] if broken else f"There is no skill {args.name}. There are: {', '.join(found.skills)}")
    folder, notes = skill.folder, []
    try:
        others = [str(name) for name in library.files(skill) if str(name) != FILE]
        if _is_in_workdir(ctx, folder):
            tasks.note_strangers_text(ctx.rt.journal, ctx.task)
        elif others:  # the sandbox sees a copy, which has no link and no hidden file
            with library.replacing(ctx.rt.home, folder := ctx.rt.home.path / "skill-files" / skill.name) as new:
                library.copy(skill, new)
    except OSError as error:
        raise Refused(f"The files of the skill {skill.name} cannot be read: {error}") from None
    if others and places.worker_of(ctx.task.workdir):
        notes.append("Its other files are not on this task's worker.")
    elif others:
        notes.append(f"Its files are in {folder}, for bash to read or run: {', '.join(others[:MAX_LISTED_FILES])}")
    if lacking := lacks(ctx.rt, skill):
        notes.append(f"The sandbox lacks {', '.join(lacking)}.")
    return Outcome("\n\n".join([*notes, OWN_FOLDER.sub(lambda _: str(folder), skill.body)]))


def assess_save(ctx: StepContext, args: Save) -> Intent:
    exists = args.name in library.find(ctx.rt.home).skills
    texts = [f"--- {name}\n{text}" for name, text in _texts(args).items()]
    shown = "\n".join([f"{'Replace the' if exists else 'Keep a new'} skill {args.name}:", *texts])
    has_begun = ctx.step.intent_at is not None  # and so was allowed, though a crash may have made "new" untrue
    why = None if has_begun or consent.is_trusted(ctx) else f"later tasks will follow it, and {consent.WHY}"
    return Intent("outside", shown, why, same_as=f"step {ctx.step.id}")  # doing it twice changes nothing


def save(ctx: StepContext, args: Save) -> Outcome:
    """Write the skill. One that it replaces keeps its other files, and is set aside as it was."""
    home = ctx.rt.home
    folder, old = library.own_folder(home) / args.name, library.find(home).skills.get(args.name)
    if old and old.folder.is_relative_to(folder.parent):
        folder = old.folder
    done = f"{'Replaced' if old else 'Kept'} the skill {args.name} in {folder}: {one_line(args.description, 200)}"
    try:
        with library.replacing(home, folder) as new:
            if old:
                library.copy(old, new)
            for name, text in _texts(args).items():
                (new / name).parent.mkdir(exist_ok=True)
                (new / name).write_text(text, "utf-8", "replace")
                (new / name).chmod(0o644 if name == FILE else 0o755)
            if folder.exists():
                done += f"\nThe old one is in {library.set_aside(home, folder)}."
    except OSError as error:
        raise Refused(f"Cannot write {folder}: {error.strerror}") from None
    with ctx.rt.journal.write(durable=True):
        tell_owner(ctx, done)
    return Outcome(done, receipt="acknowledged")


def _texts(args: Save) -> dict[str, str]:
    description = json.dumps(" ".join(args.description.split()), ensure_ascii=False)
    text = f"---\nname: {args.name}\ndescription: {description}\n---\n\n{args.body.strip()}\n"
    return {FILE: text} | {f"scripts/{name}": script for name, script in args.scripts.items()}


def _find(ctx: StepContext) -> library.Found:
    return library.find(ctx.rt.home, _project(ctx.task))


def _project(task: Task) -> Path | None:
    return None if places.worker_of(task.workdir) else Path(task.workdir)


def _is_in_workdir(ctx: StepContext, folder: Path) -> bool:
    return folder.is_relative_to(ctx.task.workdir)


SKILL = Tool(
    "skill",
    "Load a listed skill's instructions.",
    Load,
    load,
    offered=lambda rt, task: library.may_have_any(rt.home, _project(task)),
    returns_strangers_text=False,
)
SAVE = Tool(
    "save_skill",
    "Keep a way of doing something for later tasks, when the owner asks for a skill.",
    Save,
    save,
    assess_save,
    can_be_redone=True,
    returns_strangers_text=False,
)

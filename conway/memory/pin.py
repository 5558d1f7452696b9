"""A proven task as a routine file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from conway import registry
from conway.core import prompts
from conway.core.spec import SHELL_TOOL, RoutineStep
from conway.core.types import FORGOTTEN, Check, Lane, Step, StepKind, Task
from conway.errors import ConwayError
from conway.interfaces import is_work, tool_of
from conway.journal import checks, steps, tasks, turns
from conway.journal.db import Journal
from conway.memory import replayable
from conway.memory.choices import Choices
from conway.schedule.tools import NOTE
from conway.util.text import UNPRINTABLE, one_line, printable

OPTIONS = ("workdir", "priority", "model", "budget_usd", "network", "node", "repair")
ANSWER = "Give the answer, from what the steps printed"


@dataclass
class Routine:
    goal: str
    options: dict[str, Any]
    steps: list[Any] = field(default_factory=list)
    then: list[str] = field(default_factory=list)  # what is left to the model
    checks: list[Any] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # for the owner


def routine(journal: Journal, task: Task) -> Routine:
    if task.goal == FORGOTTEN:
        raise ConwayError(f"Task {task.id} is forgotten")
    if task.state != "done":
        raise ConwayError(f"Task {task.id} is {task.state}. Only a task that is done can be pinned.")
    if task.proof in ("quiet", "alert"):
        raise ConwayError(f"Task {task.id} only looked for something to report, and nothing proved it")
    family = tasks.family(journal, task)
    history = sorted((step for member in family for step in steps.of_task(journal, member.id)), key=lambda s: s.id)
    own = task.workdir if tasks.has_own_workdir(journal, task) else None
    trimmed = bool(journal.value("SELECT trimmed FROM memories WHERE task_id = ?", task.id))
    surveys = [turn.survey for member in family for turn in turns.of_task(journal, member.id)]
    heads = [head for survey in surveys for head in survey.get("heads", {}).items()]
    listed = " ".join(survey.get("listing", "") for survey in surveys)
    return distil(task, history, checks.of_task(journal, task.id), own, trimmed, heads, listed)


def distil(
    task: Task,
    history: Sequence[Step],
    known: Sequence[Check],
    own_workdir: str | None = None,
    trimmed: bool = False,
    heads: Sequence[tuple[str, str]] = (),
    listed: str = "",
) -> Routine:
    """Make a routine of the steps up to the first that cannot be replayed. The model gets that one and the rest.

    `heads` are what the model saw of the workdir's files without reading them, and `listed` has their names.
    """
    goal = "\n\n".join([task.goal, *(step.output for step in history if step.tool == StepKind.FOLLOW_UP)])
    options = {key: value for key, value in task.spec.model_dump(exclude_defaults=True).items() if key in OPTIONS}
    made = Routine(goal, options)
    given = "\n".join([goal, *(str(check.spec) for check in known if check.author == "owner")])
    printed = "\n".join(map(_data_in, history))
    for check in known:
        if check.author == "model" and (stale := replayable.stale_in_check(str(check.spec), given, printed)):
            made.notes.append(f"The check `{check.spec}` holds {stale}, so it is left out.")
        elif check.author != "command":  # a named command brings its own
            written = check.spec.model_dump(exclude_defaults=True)
            made.checks.append(written | {"sandbox": True} if check.author == "model" else written)
    if task.is_routine:
        made.steps = [_written(step) for step in task.spec.steps]
        return made

    # A job's last note is gone, and so is trimmed output. Any value in a step may have come from there.
    lost = trimmed or any(step.tool == NOTE.name for step in history)
    seen = " ".join(map(prompts.action, history)) if lost else ""
    seen += "".join(f"\n{head}" for _, head in heads)
    familiar, choices = listed, Choices(history, given, listed, dict(heads))
    for step in history:
        if step.ok and is_work(step):
            unfit = None
            if step.author in ("model", "conway"):
                unfit = _unfit(step, given, seen, familiar, own_workdir) or choices.reason(step)
                guards = [] if unfit or made.then else [{"run": run, "sandbox": True} for run in choices.guards(step)]
                made.steps += [guard for guard in guards if guard not in made.steps]
            _take(made, step, unfit)
            familiar += f" {prompts.action(step)}" * (not made.then)
        seen += f"\n{_data_in(step)}"
    if task.deliverable == "answer":
        made.then.append(ANSWER)
        made.notes.append("The model wrote the answer, so that is left to it. Without `then` you get the last output.")
    if not made.steps and not made.then:
        raise ConwayError(f"Task {task.id} has no step to pin")
    if task.lane == Lane.INBOX or task.confidential:
        made.notes.append("The goal or the steps may quote a ticket or a mail. Read them: in this file they are yours.")
    return made


def _data_in(step: Step) -> str:
    """Return what a step showed the model of this run's data.

    An HTTP status, a saved file's size and the error at which a routine broke are none.
    """
    tool = tool_of(step)
    is_talk = tool.hidden_from_judge or step.tool in (StepKind.MESSAGE, StepKind.INVALID, StepKind.FOLLOW_UP)
    if is_talk or step.args.get("save_to") or (step.author == "pinned" and not step.ok):
        return ""
    return step.output.partition("\n")[2] if tool.output_from == "url" else step.output


def _unfit(step: Step, given: str, seen: str, familiar: str, own_workdir: str | None) -> str | None:
    text = json.dumps(step.args, ensure_ascii=False)
    if tool_of(step).output_from in ("model", "search"):
        return "a question to a model"
    if "[secret:" in text:
        return "a masked secret"
    if own_workdir and own_workdir in text:
        return "the path of that run's own folder"
    if registry.mcp_tools(step.tool) and step.author == "conway":
        return "an answer to a server's question"
    # A request's body is pinned as JSON, and an MCP tool's schema turns text back into numbers and flags.
    keeps_types = tool_of(step).output_from == "url" or registry.mcp_tools(step.tool)
    if not keeps_types and any(isinstance(value, dict) and _is_typed(value) for value in step.args.values()):
        return "numbers or flags that a task file would turn into text"
    return replayable.reason(step, given, seen, familiar)


def _is_typed(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_is_typed, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, str)


def _take(made: Routine, step: Step, unfit: str | None) -> None:
    if unfit:
        made.notes.append(f"Step {step.n} ({step.tool}) carries {unfit}, so it is left to the model.")
        made.then.append(f"{_outline(step)}, afresh from this run's data")
    elif made.then:
        made.then.append(prompts.action(step))
    else:
        args = {key: value for key, value in step.args.items() if value is not None}
        if tool_of(step).output_from == "url" and isinstance(args.get("body"), dict | list):
            args["body"] = json.dumps(args["body"])
        made.steps.append(_written(RoutineStep(tool=step.tool or "", args=args, sandbox=step.author != "owner")))
        if step.asked:
            made.notes.append(f"Step {step.n} needed your approval, and will again unless you gave it --always.")


def _outline(step: Step) -> str:
    """What a step was for, without what it said."""
    if tool_of(step).runs_models_shell:
        command = step.args["command"].strip()
        if targets := replayable.TARGET.findall(replayable.HEREDOC.sub(r"\1\3", command)):
            return f"Write {', '.join(dict.fromkeys(targets))}"
        return f"Run {command.partition(' ')[0][:40]}"
    kept = [str(step.args[key]) for key in ("method", "action", "name", "channel") if step.args.get(key)]
    return " ".join([f"Use {step.tool}", *kept, *str(step.args.get("url", "")).split("/")[2:3]])


def _written(step: RoutineStep) -> dict[str, Any]:
    short = step.tool == SHELL_TOOL and set(step.args) == {"command"}
    call = {"run": step.args["command"]} if short else {"tool": step.tool, "args": step.args}
    return call | {"sandbox": True} if step.sandbox else call


def render(made: Routine) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

        def represent_str(self, data: str) -> yaml.ScalarNode:
            return self.represent_scalar("tag:yaml.org,2002:str", data, "|" if "\n" in data else None)

    Dumper.add_representer(str, Dumper.represent_str)
    values = made.options | {name: value for name in ("steps", "then", "checks") if (value := getattr(made, name))}
    plain = not UNPRINTABLE.search(json.dumps(values, ensure_ascii=False))
    front = yaml.dump(values, Dumper=Dumper, sort_keys=False, allow_unicode=plain, width=10**6)
    notes = "".join(f"# {ascii(line)[1:-1]}\n" for line in (one_line(note, 300) for note in made.notes))
    return f"---\n{notes}{front}---\n{printable(made.goal)}"

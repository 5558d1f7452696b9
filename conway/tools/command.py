"""The `command` tool: the owner's named commands, which run on the host unattended."""

import json
from typing import Any

from conway.context import Runtime, StepContext
from conway.core import places
from conway.core.spec import CheckSpec
from conway.core.types import Check, Outcome, Step, Task
from conway.errors import ConwayError
from conway.execution import shell
from conway.interfaces import Intent, Tool
from conway.journal import checks, steps
from conway.settings.schema import Settings
from conway.tools import verify
from conway.tools.named_commands import Args, find, start


def assess(ctx: StepContext, args: Args) -> Intent:
    find(ctx.rt, args)
    return Intent("outside", f"The command {args.name} {json.dumps(args.args, sort_keys=True)}")


def run(ctx: StepContext, args: Args) -> Outcome:
    command = find(ctx.rt, args)
    steps.save(ctx.rt.journal, ctx.step, ran=places.spelt_out(command))
    outcome = shell.outcome(start(ctx, args, command.run), True)
    trusted = outcome.ok and command.trust_exit and not command.check
    return Outcome(outcome.output, True, 0, "acknowledged") if trusted else outcome


def about(rt: Runtime) -> str:
    lines = [
        f"{name}: {command.about}" + "".join(f" {arg}=/{rule.pattern}/" for arg, rule in command.args.items())
        for name, command in rt.settings.commands.items()
    ]
    return "\n".join(["Run one of the owner's commands on the host.", *lines])


def _own_checks(ctx: StepContext) -> list[Check]:
    known = checks.of_task(ctx.rt.journal, ctx.task.id)
    return [check for check in known if check.command.get("name") == ctx.step.args["name"]]


def prepare(ctx: StepContext, args: Args) -> None:
    """Run the command's check just before it, in place of any earlier one: deploying b rightly breaks that of a."""
    if text := find(ctx.rt, args).check:
        checks.remove(ctx.rt.journal, _own_checks(ctx))
        checks.add(ctx.rt.journal, ctx.task.id, "command", CheckSpec(run=text), args.model_dump())
        verify.baseline(ctx)


def confirm(ctx: StepContext) -> Outcome | None:
    """Run the command's check again. It is a receipt only if it tells the state after the command from that before."""
    step = ctx.step
    verify.refresh(ctx, _own_checks(ctx))
    for check in _own_checks(ctx):
        if not check.passed:
            return Outcome(f"{step.output}\nIts check fails: {check.output}", False, step.exit_code, "doubtful")
        if not check.before or ctx.by_owner:
            return Outcome(step.output, True, step.exit_code, "acknowledged")
        if check.output == check.before_output:
            remark = "Its check passes, but said just the same before, so it does not show that anything was done."
            return Outcome(f"{step.output}\n{remark}\n{check.output}".strip(), True, step.exit_code)
        remark = (
            "Its check passed before too, so only the change in its output can show that the goal is met.\n"
            f"Before: {check.before_output}\nAfter: {check.output}"
        )
        return Outcome(f"{step.output}\n{remark}".strip(), True, step.exit_code, "acknowledged")
    return None


def trust(document: Any, step: Step) -> str:
    if (name := step.args["name"]) not in document.get("commands", {}):
        raise ConwayError(f"conway.toml has no command {name}. Approve without --always.")
    document["commands"][name]["trust_exit"] = True
    return f"From now on exit code 0 proves {name}."


def host(settings: Settings, task: Task, step: Step, author: str) -> tuple[str, str | None] | None:
    command = settings.commands.get(name := str(step.args.get("name")))
    return (f"the command {name} runs", command.node or "primary") if command else None


COMMAND = Tool(
    "command",
    about,
    Args,
    run,
    assess,
    offered=lambda rt, task: bool(rt.settings.commands),
    prepare=prepare,
    confirm=confirm,
    trust=trust,
    host=host,
    runs_owners_shell=True,
)

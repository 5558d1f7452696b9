"""The `bash` tool."""

import re
from dataclasses import replace
from typing import Any

from pydantic import Field

from conway.context import StepContext
from conway.core import places
from conway.core.spec import SHELL_TOOL, Shell
from conway.core.types import Outcome, Step, Task
from conway.errors import ConwayError, Refused
from conway.execution import egress, shell
from conway.execution.proxy.policy import REGISTRIES
from conway.interfaces import Intent, Tool
from conway.journal import tasks
from conway.settings.core import Host
from conway.settings.schema import Settings
from conway.settings.strict import Duration, Strict
from conway.tools.command import COMMAND

MODEL_TIMEOUT = 120
MAX_MODEL_TIMEOUT = 3600
OWNER_TIMEOUT = 3600


class Args(Strict):
    command: Shell
    host: bool = Field(False, description="outside the sandbox; waits for the owner's approval")
    hosts: list[Host] = Field(default_factory=list, max_length=10, description="to download from; the owner is asked")
    timeout: Duration | None = Field(None, description=f"seconds; {MODEL_TIMEOUT} by default")


def assess(ctx: StepContext, args: Args) -> Intent:
    shown = f"In {ctx.task.workdir}:\n{args.command}"
    if ctx.by_owner:
        return Intent("outside", shown)
    if args.hosts and (args.host or shell.sandbox_problem(ctx)):
        raise Refused("`hosts` is only for a command in the sandbox. Leave it out.")
    if args.host:
        return Intent("outside", shown, "it would run on the host, outside the sandbox", can_remember=True)
    if problem := shell.sandbox_problem(ctx):
        return Intent("outside", shown, problem, can_remember=True)
    if ctx.task.spec.network:
        return _with_network(ctx, args, shown)
    granted = [*shell.granted_hosts(ctx), *ctx.rt.settings.http.allow, *REGISTRIES]
    if new_hosts := [host for host in args.hosts if host not in granted]:
        why = f"the task's commands could then download from {', '.join(new_hosts)}, and put text in the URLs"
        return Intent("local", f"In the sandbox, in {ctx.task.workdir}:\n{args.command}", why, can_remember=True)
    return Intent("local", shown)


def _with_network(ctx: StepContext, args: Args, same_as: str) -> Intent:
    opening = f", opening {', '.join(args.hosts)} to the task" if args.hosts else ""  # which any approval grants
    intent = Intent("outside", f"In the sandbox, in {ctx.task.workdir}{opening}:\n{args.command}", same_as=same_as)
    if _is_confidential(ctx):
        return replace(intent, needs_approval="the task has read private data")
    if args.hosts and isinstance(open_hosts := egress.network(ctx), list):
        known = [*open_hosts, *ctx.rt.settings.http.allow]
        if new_hosts := [host for host in args.hosts if host not in known]:
            why = f"the task has read private data, and its commands could then send it to {', '.join(new_hosts)}"
            return replace(intent, needs_approval=why, can_remember=True)
    return intent


def _is_confidential(ctx: StepContext) -> bool:
    """Return whether the task has read mail or the Linear workspace, so that each command with a network asks."""
    return tasks.get(ctx.rt.journal, ctx.task.root_id).confidential


def run(ctx: StepContext, args: Args) -> Outcome:
    if ctx.by_owner:
        finished = shell.on_host(ctx, args.command, args.timeout or OWNER_TIMEOUT, ctx.task.workdir, by_owner=True)
        return shell.outcome(finished, True)
    timeout = min(args.timeout or MODEL_TIMEOUT, MAX_MODEL_TIMEOUT)
    if args.host or (ctx.step.approved and shell.sandbox_problem(ctx)):
        return shell.outcome(shell.on_host(ctx, args.command, timeout, ctx.task.workdir), True)
    network = ctx.task.spec.network if ctx.step.approved and _is_confidential(ctx) else egress.network(ctx)
    return shell.outcome(shell.in_sandbox(ctx, args.command, timeout, network), ctx.task.spec.network)


def substitute(ctx: StepContext, args: Args) -> tuple[str, dict[str, Any]] | None:
    """Return the named command that is exactly this host command. The model could have called it by name."""
    for name, command in ctx.rt.settings.commands.items():
        is_same = command.run == args.command and not command.args and places.of_command(command) == ctx.task.workdir
        if is_same and (args.host or shell.sandbox_problem(ctx)):
            return COMMAND.name, {"name": name}
    return None


def remember(document: Any, task: Task, step: Step) -> str:
    import tomlkit

    if hosts := Args(**step.args).hosts:
        listed = document.setdefault("sandbox", {}).setdefault("hosts", [])
        listed.extend([host for host in dict.fromkeys(hosts) if host not in listed])
        return f"sandbox.hosts now has {', '.join(hosts)}."
    if places.is_fresh(task.workdir):  # it has no path that a named command could give
        raise ConwayError("On a worker, only a task with a workdir can use --always. Approve this without it.")
    text, commands = step.args["command"], document.setdefault("commands", tomlkit.table(is_super_table=True))
    stem = "-".join(re.findall(r"[a-z0-9]+", text.lower())[:3])[:40] or "command"
    names = [stem, *(f"{stem}-{number + 2}" for number in range(len(commands)))]
    name = next(name for name in names if name not in commands)
    commands[name] = {"about": f"In {task.workdir}: {text[:200]}", "run": text} | places.as_command(task.workdir)
    return f"It is now the named command {name}, which runs in {task.workdir}."


def host(settings: Settings, task: Task, step: Step, author: str) -> tuple[str, str | None] | None:
    on_host = step.author == "owner" or step.args.get("host")
    return ("its command runs", task.spec.node or author) if on_host else None


BASH = Tool(
    SHELL_TOOL,
    "Run a shell command in the workdir, in the sandbox. Returns its output, and its exit code if that is not 0.",
    Args,
    run,
    assess,
    substitute=substitute,
    remember=remember,
    host=host,
    runs_models_shell=True,
)

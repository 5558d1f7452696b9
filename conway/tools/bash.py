"""The `bash` tool."""

from pydantic import Field

from conway.agent.reports import SANDBOXED
from conway.agent.spec import Shell
from conway.agent.types import Outcome
from conway.runtime.tool import Call, Intent, Tool
from conway.settings.strict import Duration, Strict
from conway.tools import shell

MODEL_TIMEOUT = 120
MAX_MODEL_TIMEOUT = 3600
OWNER_TIMEOUT = 3600


class Args(Strict):
    command: Shell
    host: bool = False
    timeout: Duration | None = Field(None, description="seconds")


def assess(call: Call, args: Args) -> Intent:
    shown = f"In {call.task.workdir}:\n{args.command}"
    if call.by_owner:
        return Intent("outside", shown)
    if args.host:
        return Intent("outside", shown, "it would run on the host, outside the sandbox")
    if problem := shell.sandbox_problem(call):
        return Intent("outside", shown, problem)
    if call.task.spec.network:
        why = "the task has read private data" if call.task.confidential else None
        return Intent("outside", f"{SANDBOXED} {call.task.workdir}:\n{args.command}", why, same_as=shown)
    return Intent("local", shown)


def run(call: Call, args: Args) -> Outcome:
    if call.by_owner:
        finished = shell.on_host(call, args.command, args.timeout or OWNER_TIMEOUT, call.task.workdir, by_owner=True)
        return shell.outcome(finished, True)
    timeout = min(args.timeout or MODEL_TIMEOUT, MAX_MODEL_TIMEOUT)
    if args.host or (call.step.approved and shell.sandbox_problem(call)):
        return shell.outcome(shell.on_host(call, args.command, timeout, call.task.workdir), True)
    return shell.outcome(shell.in_sandbox(call, args.command, timeout), call.task.spec.network)


BASH = Tool("bash", "Run a command. host leaves the sandbox, if the owner approves.", Args, run, assess)

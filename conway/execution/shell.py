"""Where shell text runs: on the host or in the sandbox, of this machine or of a worker."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from conway.context import Runtime, StepContext
from conway.core import places
from conway.core.spec import SHELL_TOOL
from conway.core.types import Outcome, Task
from conway.errors import Refused, Transient, Unanswered
from conway.execution import operations, sandbox, workdir
from conway.execution.command import ShellCommand
from conway.execution.process import Finished
from conway.execution.proxy.policy import Network
from conway.journal import steps


def on_host(
    ctx: StepContext,
    text: str,
    timeout: float,
    place: Path | str,
    variables: Mapping[str, str] = {},
    by_owner: bool = False,
) -> Finished:
    """Run shell text with the owner's rights in `place`, which is a folder here or on a worker."""
    if places.worker_of(place := str(place)):
        return _ask(ctx, place, kind="host", text=text, timeout=timeout, variables=variables, by_owner=by_owner)
    return ShellCommand(ctx.rt.config, text, timeout, Path(place), ctx.marker, ctx.cancelled).on_host(
        variables, by_owner
    )


def in_sandbox(ctx: StepContext, text: str, timeout: float, network: Network) -> Finished:
    place, hosts = ctx.task.workdir, granted_hosts(ctx)
    if places.worker_of(place):
        return _ask(ctx, place, kind="sandbox", text=text, timeout=timeout, network=network, args={"hosts": hosts})
    return _command(ctx, text, timeout).in_sandbox(network, hosts)


def warm(rt: Runtime, task: Task) -> None:
    """Have a sandbox built in the background for the task's next command, unless one waits. Call it between steps."""
    if not places.worker_of(task.workdir):
        command = ShellCommand(rt.config, "", 0, Path(task.workdir), "", lambda: False, _task_name(task))
        command.warm(task.spec.network)


def is_warm(rt: Runtime, task: Task) -> bool:
    return sandbox.is_waiting(rt.home, _task_name(task))


def release(rt: Runtime, task: Task) -> None:
    """Say that the task will run no command soon."""
    sandbox.release(rt.home, _task_name(task))


def as_check(
    ctx: StepContext, text: str, timeout: float, network: Network, by_owner: bool, snapshot: str | None
) -> Finished:
    """Run shell text in the sandbox, in a throwaway copy of a snapshot or of the workdir."""
    place, hosts = ctx.task.workdir, granted_hosts(ctx)
    if places.worker_of(place):
        details = {"network": network, "by_owner": by_owner, "args": {"snapshot": snapshot, "hosts": hosts}}
        return _ask(ctx, place, kind="check", text=text, timeout=timeout, **details)
    return _command(ctx, text, timeout).as_check(network, snapshot, hosts, by_owner)


def granted_hosts(ctx: StepContext) -> list[str]:
    """Return the hosts that the owner lets this task's commands download from, always or by an approval."""
    rows = ctx.rt.journal.rows(
        "SELECT json_extract(steps.args, '$.hosts') FROM steps JOIN tasks ON tasks.id = task_id "
        "WHERE root_id = ? AND tool = ? AND intent_at NOT NULL AND asked NOT NULL",
        ctx.task.root_id,
        SHELL_TOOL,
    )
    approved = [host.strip().lower() for (hosts,) in rows for host in json.loads(hosts or "[]")]
    return [*ctx.rt.settings.sandbox.hosts, *approved]


def _command(ctx: StepContext, text: str, timeout: float) -> ShellCommand:
    return ShellCommand(ctx.rt.config, text, timeout, ctx.workdir, ctx.marker, ctx.cancelled, _task_name(ctx.task))


def _task_name(task: Task) -> str:
    """Return a name that stays unique even if a restored journal reuses task numbers."""
    return f"{task.id} {task.created_at}"


def operate(ctx: StepContext, operation: str, **args: Any) -> Any:
    """Carry out one of `operations.OPERATIONS` in the workdir, on whichever machine that is."""
    if not places.worker_of(ctx.task.workdir):
        return operations.run(ctx.rt.config, ctx.workdir, operation, args)
    finished = _ask(ctx, ctx.task.workdir, kind="operation", text=operation, args=args, by_owner=ctx.by_owner)
    if finished.exit_code != 0:
        raise Refused(finished.output)
    return json.loads(finished.output)


def sandbox_problem(ctx: StepContext) -> str | None:
    """Why the task's machine has no working sandbox."""
    if name := places.worker_of(ctx.task.workdir):
        from conway.execution.remote.ask import find

        problem = find(ctx.rt, name).sandbox_problem
        return problem and f"on the worker {name} {problem}"
    return sandbox.problem(ctx.rt.home)


def expose(ctx: StepContext) -> None:
    """Call before anything that the owner did not write may reach the workdir. A worker notes that by itself."""
    if not places.worker_of(ctx.task.workdir):
        workdir.expose(ctx.rt.journal, ctx.workdir)


def tainted(ctx: StepContext) -> bool:
    """Whether the workdir may hold files of the model's."""
    if places.worker_of(ctx.task.workdir):
        with suppress(Refused):  # the check itself will be refused for the same cause
            return answered(lambda: _ask(ctx, ctx.task.workdir, kind="tainted")).exit_code != 0
        return True
    return workdir.tainted(ctx.rt.journal, ctx.workdir)


def answered(run: Callable[[], Finished]) -> Finished:
    """Run something that only looks, such as a check. With neither yes nor no, it is asked again later."""
    try:
        finished = run()
    except Unanswered as error:
        raise Transient(str(error)) from None
    if finished.cancelled:
        raise Transient("A check was stopped before it ended")
    return finished


def outcome(finished: Finished, outside: bool) -> Outcome:
    """Turn a finished command into a step's outcome.

    Exit code 0 is no receipt. A command that was ended part-way may have done some of its work.
    """
    ended = outside and finished.exit_code is None
    return Outcome(finished.output, finished.exit_code == 0, finished.exit_code, "doubtful" if ended else None)


def _ask(ctx: StepContext, place: str, **details: Any) -> Finished:
    from conway.execution.remote.ask import ask
    from conway.execution.remote.line import RemoteCommand

    rt, name = ctx.rt, places.worker_of(place) or ""
    order = RemoteCommand(
        task=_task_name(ctx.task),
        step=ctx.step.id,
        folder=places.folder_of(place),
        silence=rt.settings.worker.silence,
        **details,
    )

    def gate() -> None:
        """The lease may have run out while the claim was awaited."""
        step = steps.get(rt.journal, ctx.step.id)
        if step.state == "executing" and step.effect == "outside" and step.intent_at:
            rt.node.gate()

    if result := ask(rt, name, order, ctx.cancelled, gate):
        return Finished(result.output, result.exit_code, result.cancelled)
    raise Unanswered(f"The worker {name} fell silent during this command")

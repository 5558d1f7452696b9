"""The calls of one reply. Each is a step. They run in order, and the first that fails or must wait ends them."""

import json
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from conway import registry
from conway.context import StepContext
from conway.core.messages import Call
from conway.core.types import Outcome, Step, StepKind
from conway.errors import Refused, Unavailable
from conway.interfaces import Tool, find_tool
from conway.journal import steps, turns
from conway.settings.strict import parse

_pool = ThreadPoolExecutor(32, "read")
# Reads that have started, by task, turn and step number. After a batch is cut short, other calls take its numbers.
_early: dict[int, dict[tuple[int | None, int], Future[Outcome]]] = {}


def offered(ctx: StepContext) -> list[Tool[Any]]:
    return [tool for tool in registry.tools().values() if tool.offered(ctx.rt, ctx.task)]


def next_call(ctx: StepContext, step: Step | None) -> Call | None:
    """Return the call that follows a step in the same reply, if the batch goes on."""
    tool = step and registry.tool(step.tool)
    if not (step and tool and step.ok) or step.asked or tool.asks_owner or step.n <= ctx.task.counted_from:
        return None
    return next(iter(turns.calls_after(ctx.rt.journal, step)), None)


def action(ctx: StepContext, call: Call) -> steps.Columns:
    """Turn a call into a step's columns. One that cannot be run is a failed step, so the same bounds stop it."""
    try:
        tool, args = _vet(ctx, call)
    except Refused as error:
        given = {"tool": call.tool, "args": call.args}
        return steps.Columns(state="executed", tool=StepKind.INVALID, ok=False, args=given, output=str(error))
    name, values = tool.substitute(ctx, args) or (tool.name, call.args)
    return steps.Columns(state="chosen", tool=name, args=values)


def _vet(ctx: StepContext, call: Call) -> tuple[Tool[Any], Any]:
    tool = registry.tool(call.tool)
    if not (tool and tool.offered(ctx.rt, ctx.task)):
        tool = find_tool(call.tool, offered(ctx))
    args = parse(tool.args, call.args)
    # The journal stores a call masked, so it would run or save something else than was meant.
    text, secrets = json.dumps(call.args, ensure_ascii=False), ctx.rt.secrets
    if name := secrets.found_in(text):
        raise Refused(f"Not run: it holds the value of the secret {name}, which may not be run, saved or sent.")
    if mask := secrets.mask_in(text):
        raise Refused(
            f"Not run: {mask} hides a secret's value, which may not be run, saved or sent. Leave that part out."
        )
    return tool, args


def run_read(ctx: StepContext, tool: Tool[Any], args: Any) -> Outcome:
    """Run a slow read, or collect it if it started early. The like reads that follow it start beside it."""
    started, turn = _early.setdefault(ctx.task.id, {}), ctx.step.turn
    if future := started.pop((turn, ctx.step.n), None):
        return future.result()
    for n, call in enumerate(turns.calls_after(ctx.rt.journal, ctx.step), ctx.step.n + 1):
        later = replace(ctx, step=replace(ctx.step, n=n, tool=call.tool, args=call.args, approved=None))
        try:
            its_tool, its_args = _vet(later, call)
            intent = its_tool.assess(later, its_args) if its_tool.can_run_early else None
        except (Refused, Unavailable):
            break
        if (turn, n) in started or not intent or intent.effect != "read" or intent.needs_approval:
            break
        started[turn, n] = _pool.submit(its_tool.run, later, its_args)
    return tool.run(ctx, args)


def end(ctx: StepContext) -> None:
    """Forget the reads whose turn never came."""
    _early.pop(ctx.task.id, None)

"""The `plan` tool, by which the model states what it will deliver and how that can be checked."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from conway.context import StepContext
from conway.core.spec import CheckSpec, Deliverable, Shell
from conway.core.types import Check, Outcome
from conway.errors import Refused
from conway.interfaces import Tool
from conway.journal import checks, tasks
from conway.settings.strict import Strict
from conway.tools import verify

MAX_CHECKS = 20


class UrlCheck(Strict):
    url: str = Field(max_length=8000)
    contains: str = ""


def _check(given: Any) -> Any:
    """Turn a check that the model wrote into a command or a URL check.

    Models also write a bare URL, or give a command the shape of a URL check.
    """
    if isinstance(given, str) and re.fullmatch(r"https?://\S+", given):
        return {"url": given}
    if isinstance(given, dict):
        given = {key: value for key, value in given.items() if value is not None}
        if set(given) in ({"command"}, {"run"}):
            return given.popitem()[1]
    return given


class Args(Strict):
    steps: list[str] = Field(default_factory=list, max_length=50, description="a few words each")
    deliverable: Deliverable | None = None
    checks: list[Annotated[Shell | UrlCheck, BeforeValidator(_check)]] = Field(default_factory=list, max_length=10)
    replace_because: str | None = Field(None, description="why your earlier checks were wrong; these replace them")


def plan(ctx: StepContext, args: Args) -> Outcome:
    journal, task = ctx.rt.journal, ctx.task
    specs = [CheckSpec(run=given) if isinstance(given, str) else CheckSpec(**vars(given)) for given in args.checks]
    known = checks.of_task(journal, task.id)
    replaced = [
        check for check in known if args.replace_because and check.author == "model" and check.spec not in specs
    ]
    added = [spec for spec in specs if str(spec) not in {str(check.spec) for check in known}]
    if len(known) - len(replaced) + len(added) > MAX_CHECKS:
        raise Refused(f"A task has at most {MAX_CHECKS} checks. Join some, or replace them.")
    withdrawn = {str(check.spec): check for check in checks.dropped(journal, task.id)}
    with journal.write():
        for check in replaced:
            checks.save(journal, check, dropped_because=args.replace_because or "")
        for spec in added:
            if restored := withdrawn.get(str(spec)):
                checks.save(journal, restored, dropped_because=None, fresh=False)
            else:
                checks.add(journal, task.id, "model", spec)
        # Having said that a change is wanted, the model cannot get an easier proof by taking that back.
        deliverable = "change" if task.deliverable == "change" else args.deliverable or task.deliverable
        tasks.update(journal, task.id, plan=args.steps or task.plan, deliverable=deliverable)
    new = [check for check in verify.baseline(ctx) if check.author == "model" and check.spec in added]
    broken = [check for check in new if check.passed is None]
    checks.remove(journal, broken)
    return Outcome("\n".join(filter(None, map(_remark, new))) or "Noted.", ok=not broken)


def _remark(check: Check) -> str | None:
    if check.passed is None:
        return f"The check `{check.spec}` cannot run, so it is left out: {check.output}"
    if check.before is None:
        return f"The check `{check.spec}` passes, but proves nothing: there is no snapshot of the start to try it on."
    return f"The check `{check.spec}` passed at the start too, so it proves nothing." if check.before else None


PLAN = Tool(
    "plan",
    "State the deliverable and add checks; you are told how each stands. A check is a shell command that exits 0, "
    "run in a throwaway copy of the workdir, or a URL with text that it must contain. Test content, not existence.",
    Args,
    plan,
    is_work=False,
    hidden_from_judge=True,
    returns_strangers_text=False,
)

"""Running checks against the real world, each with the rights of its author."""

import re
import shlex
import time
from collections.abc import Iterable, Sequence

from conway.context import StepContext
from conway.core import places
from conway.core.types import Check
from conway.errors import Refused, Unanswered
from conway.execution import egress, shell, snapshot, start_of_work, workdir
from conway.execution.process import Finished
from conway.journal import checks, steps, tasks
from conway.projects import store
from conway.tools import http, named_commands
from conway.util.text import clip

TIMEOUT = 600
QUICK = 1.0  # seconds; slower checks run only when the task claims to be done
# The shell's own complaints about the check's text, and not those of a script that it runs.
NO_COMMAND = re.compile(r"^(?:\[stderr\] )?(bash: (?:.*: command not found|-c: line .*))$", re.M)
# A GNU option given to a Mac's BSD tools, or the other way round.
NO_OPTION = re.compile(
    r"^(?:\[stderr\] )?((?:stat|date|grep|sed|find|head|sort|xargs|du): (?:illegal|invalid|unrecognized) option.*)$",
    re.M,
)
MOVED = "It ran in the sandbox, as the workdir may hold the model's files; --host-check or `host: true` keeps it out"
NEEDS_SOCKET = re.compile(r"(?:^|[;&|(`!]|\b(?:if|then|sudo))\s*(curl|wget|ssh|ping|nc|docker|systemctl|launchctl)\b")


# A whole command on one line that `set -e` lets fail: one that is negated, or joined by `&&`.
IGNORED_BY_SET_E = re.compile(
    r"""(?!(?:if|elif|while|until|for)\b)(?=! |\S.*&&)(?:[^'"#\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")*(?<![&|;{(\s])"""
)


def baseline(ctx: StepContext) -> list[Check]:
    """Give every check that has never run its first run, which says how it stood before the work."""
    known = checks.of_task(ctx.rt.journal, ctx.task.id)
    for check in (new := [check for check in known if check.seconds is None]):
        _run(ctx, check, first=True)
    return checks.of_task(ctx.rt.journal, ctx.task.id) if new else known


def refresh(ctx: StepContext, which: Iterable[Check]) -> list[Check]:
    for check in which:
        _run(ctx, check, first=False)
    return checks.of_task(ctx.rt.journal, ctx.task.id)


def quick_and_stale(known: Iterable[Check]) -> list[Check]:
    return [check for check in known if not check.fresh and (check.seconds or 0) < QUICK]


def update(ctx: StepContext, at_claim: bool) -> list[Check]:
    """Run the checks whose result may have changed. Slow ones, and those of the world, wait for a claim of done."""
    journal = ctx.rt.journal
    known = checks.of_task(journal, ctx.task.id)
    for check in (due := known if at_claim else quick_and_stale(known)):
        if (check.passed or not at_claim) and _still_holds(ctx, check):
            checks.save(journal, check, fresh=True)
        else:
            _run(ctx, check, first=False)
    return checks.of_task(journal, ctx.task.id) if due else known


def _still_holds(ctx: StepContext, check: Check) -> bool:
    """Return whether the check sees nothing but the workdir, and that is as it was at the check's last run."""
    task, seconds = ctx.task, check.seconds or 0
    if check.place != "sandbox" or check.passed is None or task.spec.network or places.worker_of(task.workdir):
        return False
    return not workdir.changed_since(ctx.workdir, (check.ran_at or 0) - seconds, patience=seconds)


def _run(ctx: StepContext, check: Check, first: bool) -> None:
    place = _place(ctx, check)
    has_start = check.author == "model" and place == "sandbox"
    # The start comes first, since a check may itself install, and the packages that it leaves can be the workdir's.
    at_start = _at_start(ctx, check, first) if has_start else checks.Columns()
    started = time.monotonic()
    passed, output = _attempt(ctx, check, place)
    if first and check.author == "model" and (why := _unrunnable(ctx, check, output)):
        passed, output = None, why
    moved = place == "sandbox" and check.author == "owner" and not check.spec.sandbox
    if moved and passed is False and (why := _unrunnable(ctx, check, output)):
        passed, output = None, f"{why}. {MOVED}"
    columns = checks.Columns(passed=passed, output=clip(output, 4000), place=place, fresh=True)
    columns |= checks.Columns(seconds=time.monotonic() - started, ran_at=time.time())
    if has_start and first and passed and not at_start and start_of_work.has_written(ctx):
        at_start = checks.Columns(before=None)  # there is no snapshot to tell
    known = check.before_output
    if first:
        columns |= checks.Columns(before=passed, before_output=columns["output"])
        if passed is False and place == "host" and _may_move(ctx, check):
            passes_there, known = _attempt(ctx, check, "sandbox")
            columns["blind"] = bool(passes_there)
    if place == "host" and output.strip() and output != known:  # what the sandbox prints too is nothing private
        tasks.note_host_output(ctx.rt.journal, ctx.task)
    checks.save(ctx.rt.journal, check, **(columns if passed is None else columns | at_start))


def _at_start(ctx: StepContext, check: Check, first: bool) -> checks.Columns:
    """Measure a check of the model's against the snapshot, if that can tell anything new.

    The snapshot is lent the packages installed since, or a check that only lacked those would prove any edit.
    """
    journal, task = ctx.rt.journal, ctx.task
    # After an outside effect its first run stands, since the world has no snapshot.
    is_open = first or (check.before is False and not steps.outside_effects(journal, [task.id]))
    if not (is_open and (start := start_of_work.snapshot(ctx))):
        return {}
    installs = start_of_work.installs(ctx, start)
    # A project's checkout starts with no packages, so installing them is never its work.
    if not installs or (installs["is_the_work"] and not store.get(journal, task.root_id)):
        return {"before": _attempt(ctx, check, "sandbox", start)[0]} if first else {}
    start += snapshot.WITH_PACKAGES
    # An installed copy of the workdir's own code holds the work, so the source goes before it, if it runs that way.
    if sources := installs["projects"]:
        before = _attempt(ctx, check, "sandbox", start, sources)[0]
        if before or _attempt(ctx, check, "sandbox", None, sources)[0]:
            return {"before": before}
    return {"before": _attempt(ctx, check, "sandbox", start)[0]}


def _may_move(ctx: StepContext, check: Check) -> bool:
    """Whether this check of the owner's goes into the sandbox once the model's files are in the workdir."""
    spec = ctx.task.spec
    involves_model = spec.needs_model or not ctx.task.is_routine or any(step.sandbox for step in spec.steps)
    return check.author == "owner" and not check.spec.host and involves_model


def _place(ctx: StepContext, check: Check) -> str:
    if check.spec.url:
        return "http"
    if check.author == "model" or check.spec.sandbox:
        return "sandbox"
    return "sandbox" if _may_move(ctx, check) and shell.tainted(ctx) else "host"


def _attempt(
    ctx: StepContext, check: Check, place: str, start: str | None = None, sources: Sequence[str] = ()
) -> tuple[bool | None, str]:
    try:
        if place == "http":
            return _fetch(ctx, check)
        finished = shell.answered(lambda: _shell(ctx, check, place, start, sources))
    except Refused as error:
        return None, str(error)
    return finished.exit_code == 0, finished.output


def stopping_at_failure(script: str) -> str:
    """Make a check of several lines fail if any line fails, where a shell would look only at the last."""
    lines = script.strip().split("\n")
    if len(lines) == 1 or lines[0].startswith("set +e"):
        return script
    if "<<" not in script:  # the lines of a here-document are data
        lines = [f"{line} || exit" if IGNORED_BY_SET_E.fullmatch(line) else line for line in lines]
    return "set -e; " + "\n".join(lines)


def _shell(ctx: StepContext, check: Check, place: str, start: str | None, sources: Sequence[str]) -> Finished:
    text = stopping_at_failure(check.spec.run or "")
    if sources:
        folders = (f'"$PWD"/{shlex.quote(source)}/{inner}' for source in sources for inner in ("src", ""))
        text = f"export PYTHONPATH={':'.join(folders)}; {text}"
    if check.author == "command":
        return named_commands.start(ctx, named_commands.Args(**check.command), text)
    if place == "host":
        return shell.on_host(ctx, text, TIMEOUT, ctx.task.workdir, by_owner=True)
    if problem := shell.sandbox_problem(ctx):
        raise Refused(f"It must run in the sandbox, and {problem}")
    if check.author == "model":
        shell.expose(ctx)
    return shell.as_check(ctx, text, TIMEOUT, egress.network(ctx), check.author != "model", start)


def _fetch(ctx: StepContext, check: Check) -> tuple[bool, str]:
    from conway.execution.fetch import Unreachable

    args = http.Args(method="GET", url=check.spec.url or "")
    try:
        page = http.exchange(ctx, args, granted=check.author == "owner" and not check.spec.sandbox)
    except (Unanswered, Unreachable) as error:
        return False, str(error)
    found = check.spec.contains in page.text
    return page.status // 100 == 2 and found, f"HTTP {page.status}" + ("" if found else ", without that text")


def _unrunnable(ctx: StepContext, check: Check, output: str) -> str | None:
    """Return why a check cannot run, if it cannot.

    Such a check would fail whatever the work achieved, or if negated pass whatever it did.
    """
    if missing := NO_COMMAND.search(output) or NO_OPTION.search(output):
        return missing[1]
    if (found := NEEDS_SOCKET.search(check.spec.run or "")) and not ctx.task.spec.network:
        return f"{found[1]} needs a socket, and the sandbox has none"
    return None

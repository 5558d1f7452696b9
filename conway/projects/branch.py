"""Put a task's branch into the owner's repository, publish it, and take it out again."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from conway.context import Runtime, StepContext
from conway.core.states import Transition
from conway.core.types import StepKind, Task
from conway.errors import Refused, Transient
from conway.execution import egress, shell, snapshot, start_of_work
from conway.execution.repository import GitFailed, git
from conway.journal import checks, steps, tasks
from conway.projects import checkout, store
from conway.projects.store import Checkout
from conway.util.text import clip

ACCEPTED = "accepted"  # as the approval of a report
OFFER = " Accepting it publishes it."
TIMEOUT = 600
NO_FILTER = ("unspecified", "unset")
MAX_FILES = 15  # that the summary names


def settle_checks(ctx: StepContext) -> None:
    """Decide what the project's checks that failed at the start can say about a report.

    A task that has at most installed packages drops them, so that a failing test fails no answer. One that only lacked
    its packages becomes a guard, since installing those proves nothing.
    """
    journal, task = ctx.rt.journal, ctx.task
    known = store.get(journal, task.id)
    if not (project := known and ctx.rt.settings.projects.get(known.project)):
        return
    texts = set(project.checks) - {check.run for check in task.spec.checks}
    failed = [
        it for it in checks.of_task(journal, task.id) if it.author == "owner" and it.spec.run in texts and not it.before
    ]
    if not failed:
        return
    home, start = ctx.rt.home, start_of_work.snapshot(ctx)
    changed = snapshot.changes(home, ctx.workdir, start) if start else start_of_work.changes(ctx)
    if changed is not None and all(map(checkout.is_never_committed, changed)):
        checks.remove(journal, failed)
    elif start and snapshot.new_packages(home, ctx.workdir, start):
        for check in failed:
            text, with_packages = check.spec.run or "", start + snapshot.WITH_PACKAGES
            run = partial(shell.as_check, ctx, text, TIMEOUT, egress.network(ctx), True, with_packages)
            with suppress(Refused):
                if shell.answered(run).exit_code == 0:
                    checks.save(journal, check, before=True)


def hand_over(ctx: StepContext, to: Transition) -> Transition:
    """Deliver the work of a task that is about to end or go to review, and add that to its report."""
    journal = ctx.rt.journal
    if to.state not in ("done", "review", "failed") or not (known := store.get(journal, ctx.task.id)):
        return to
    if known.gaps and to.state != "done":
        to = _doubted(to, known.gaps)
    try:
        left_behind = _commit_the_rest(ctx)
        tip = git("rev-parse", "--verify", "HEAD^{commit}", cwd=ctx.workdir).strip()
        if left_behind:
            to = _doubted(to, f"The branch cannot hold changes inside a submodule. Those are in {ctx.workdir}.")
        if tip == known.base and not known.delivered:
            return to
        known = _deliver(ctx, known, tip)
        to = replace(to, text=f"{to.text}\n\n{_summary(known, tip)}")
        for doubt in _unusable_changes(known, tip):
            to = _doubted(to, doubt)
    except Refused as error:
        return _doubted(to, f"The branch did not reach {known.repository}: {error}. The work is in {ctx.workdir}.")
    project = ctx.rt.settings.projects.get(known.project)
    if not (project and project.publish):
        return to
    if to.state != "done" or to.proof == "judge":
        offer = OFFER * (to.state != "done" and known.published != tip)
        return replace(to, text=f"{to.text}\nIt is not published, since the change is not proven.{offer}")
    return _with_publishing(ctx, to, known, project.publish)


def queue_publishing(rt: Runtime, task: Task) -> bool:
    """Send an accepted report back to the loop, if its branch waits to be published. Return whether it does.

    An answer may come from any process, and only a stage may start an effect.
    """
    known, report = store.get(rt.journal, task.id), steps.last(rt.journal, task.id)
    project = known and rt.settings.projects.get(known.project)
    if not (known and project and project.publish and known.delivered not in (None, known.published)):
        return False
    if not (task.state in ("review", "failed") and report and report.tool == StepKind.MESSAGE):
        return False
    if not (task.result or "").endswith(OFFER):  # the branch may still hold earlier work, which they sent back
        return False
    if not checkout.tip(Path(known.repository), known.branch):  # the owner has dealt with it
        return False
    steps.save(rt.journal, report, state="executed", approved=ACCEPTED)
    return tasks.move(rt.journal, task, Transition("queued"))


def publish_accepted(ctx: StepContext) -> Transition:
    """End a task whose report the owner has accepted. The branch is published as they saw it."""
    to, known = Transition("done", ctx.step.output, proof="owner"), store.get(ctx.rt.journal, ctx.task.id)
    project = known and ctx.rt.settings.projects.get(known.project)
    if not (known and known.delivered and project and project.publish):
        return to
    to = replace(to, text=f"{to.text}\n\n{_summary(known, known.delivered)}")
    return _with_publishing(ctx, to, known, project.publish)


def _with_publishing(ctx: StepContext, to: Transition, known: Checkout, command: str) -> Transition:
    known = _publish(ctx, known, command)
    if known.publish_ok is None:
        return _doubted(to, "The publish command was interrupted, so the branch may or may not be published.")
    if not known.publish_ok:
        return _doubted(to, f"The publish command failed: {known.publish_output}")
    return replace(to, text=f"{to.text}\nPublished. {known.publish_output}".rstrip())


def withdraw(rt: Runtime, task: Task) -> list[str]:
    """Delete a task's branch from the owner's repository, unless they have built on it. Return what to tell them."""
    if not (known := store.get(rt.journal, task.id)):
        return []
    said = ["The publish command ran, which cannot be taken back."] if known.published else []
    repository, name = Path(known.repository), f"The branch {known.branch} in {known.repository}"
    if not (known.delivered and (tip := checkout.tip(repository, known.branch))):
        return said
    if tip != known.delivered:
        return [f"{name} stays, as you have changed it since.", *said]
    try:
        git("branch", "-D", known.branch, cwd=repository)
    except GitFailed as error:
        return [f"{name} stays: {error}", *said]
    store.save(rt.journal, task.id, delivered=None)
    return [f"{name} is deleted (it was {tip[:12]}). What you have merged of it stays.", *said]


def _commit_the_rest(ctx: StepContext) -> bool:
    """Commit what the model left, since the checks saw it. Return whether a submodule still has changes.

    The model wrote the files, so git runs in the sandbox.
    """
    if problem := shell.sandbox_problem(ctx):
        raise Refused(problem)
    script = (
        f"git add -A && {{ git diff --cached --quiet || git commit -qnm {shlex.quote(ctx.task.title)}; }} && "
        "if [ -f .gitmodules ]; then git status --porcelain=2 --ignore-submodules=none; fi"
    )
    with start_of_work.recording_with_last_write(ctx):
        finished = shell.answered(lambda: shell.in_sandbox(ctx, script, TIMEOUT, network=False))
    if finished.exit_code != 0:
        raise Refused(f"its changes could not be committed ({clip(finished.output.strip(), 500)})")
    return bool(re.search(r"^1 .. S", finished.output, re.M))


def _unusable_changes(known: Checkout, tip: str) -> Iterator[str]:
    """Name what the branch holds in another form than the owner's own git would have given it."""
    repository = Path(known.repository)
    fields = git("diff-tree", "-r", "-z", "--diff-filter=d", known.base, tip, cwd=repository).split("\0")[:-1]
    modes = {path: status.split()[1] for status, path in zip(fields[::2], fields[1::2], strict=True)}
    for path in (path for path, mode in modes.items() if mode == checkout.SUBMODULE):
        yield f"The branch moves the submodule {path} to a commit that may exist only in the task's checkout."
    found = git("check-attr", "-z", "--stdin", "filter", cwd=repository, stdin="\0".join(modes)).split("\0")[:-1]
    filters = {path: name for path, name in zip(found[::3], found[2::3], strict=True) if name not in NO_FILTER}
    if filters:
        names = ", ".join(sorted(set(filters.values())))
        yield f"Git's filter {names} does not run for the model, so the branch has the raw content of {min(filters)}."


def _deliver(ctx: StepContext, known: Checkout, tip: str) -> Checkout:
    """Set the branch. If the owner has moved it or is on it, theirs stays, and the work gets another name."""
    repository, branch = Path(known.repository), known.branch
    theirs = checkout.tip(repository, branch)
    if theirs != tip:
        is_in_use = f"branch refs/heads/{branch}\n" in git("worktree", "list", "--porcelain", cwd=repository)
        if is_in_use or theirs not in (None, known.delivered):
            branch, theirs = checkout.free_branch(repository, branch), None
            store.save(ctx.rt.journal, known.task_id, branch=branch)
        options = ("-q", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--no-auto-gc")
        git(
            "-c",
            "fetch.fsckObjects=true",
            "fetch",
            *options,
            str(ctx.workdir),
            "HEAD",
            cwd=repository,
            env=checkout.LOCAL,
        )
        git("update-ref", "--create-reflog", f"refs/heads/{branch}", tip, theirs or "", cwd=repository)
    store.save(ctx.rt.journal, known.task_id, delivered=tip)
    return replace(known, branch=branch, delivered=tip)


def _summary(known: Checkout, tip: str) -> str:
    repository = Path(known.repository)
    count = int(git("rev-list", "--count", f"{known.base}..{tip}", cwd=repository))
    options = (f"--stat=80,50,{MAX_FILES}", "--no-color", "--no-ext-diff", "--no-textconv")
    files = git("diff", *options, known.base, tip, "--", cwd=repository).rstrip()
    return f"Branch {known.branch} in {repository}, {count} commit{'s' * (count != 1)}:\n{files}"


def _publish(ctx: StepContext, known: Checkout, command: str) -> Checkout:
    """Run the owner's command, at most once for a commit: the intent is durable before it starts."""
    rt, tip = ctx.rt, known.delivered
    if known.published == tip and known.publish_ok is not False:
        return known
    with rt.journal.write(durable=True):
        store.save(rt.journal, known.task_id, published=tip, publish_ok=None, publish_output="")
    try:
        rt.node.gate()
        if ctx.cancelled():
            raise Transient("The task was cancelled")
        variables = {"BRANCH": known.branch, "TITLE": ctx.task.title}
        finished = shell.on_host(ctx, command, TIMEOUT, known.repository, variables, by_owner=True)
        is_ok = None if finished.exit_code is None else finished.exit_code == 0
        output = clip(finished.output.strip(), 1000)
    except Refused as error:
        is_ok, output = False, str(error)
    except Transient:  # nothing has started
        store.save(rt.journal, known.task_id, published=known.published, publish_ok=known.publish_ok)
        raise
    store.save(rt.journal, known.task_id, publish_ok=is_ok, publish_output=output)
    return replace(known, publish_ok=is_ok, publish_output=output)


def _doubted(to: Transition, doubt: str) -> Transition:
    if to.state == "done":
        return Transition("review", to.text, "review", doubt=doubt)
    return replace(to, doubt=f"{to.doubt or ''} {doubt}".strip())

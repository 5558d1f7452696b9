"""What follows the model's report: gather the checks, the changes and a verdict, and apply the rules of proof."""

from dataclasses import replace

from conway.context import StepContext
from conway.core import places, proof, wording
from conway.core.proof import Claim
from conway.core.states import Transition
from conway.core.types import Check, Objection, Step
from conway.execution import start_of_work, workdir
from conway.journal import checks, steps, tasks
from conway.models import routes
from conway.projects import branch
from conway.schedule import silence
from conway.tasks import judge
from conway.tools import verify

NO_CHANGE = "No file in the workdir has changed."


def report(ctx: StepContext) -> tuple[Transition, Objection | None]:
    if ctx.step.approved:  # the owner has accepted it, and only publishing is left
        return branch.publish_accepted(ctx), None
    journal, task = ctx.rt.journal, ctx.task
    history = steps.of_task(journal, task.id)
    began = proof.request_began(history)
    began_id = history[began - 1].id if began else 0
    family = [member.id for member in tasks.family(journal, task)]
    effects = [effect for effect in steps.outside_effects(journal, family) if effect.id > began_id]
    start_of_work.settle_interrupted_writes(ctx)
    branch.settle_checks(ctx)
    as_judged = checks.of_task(journal, task.id)
    known = verify.update(ctx, at_claim=True)
    if unjudged := silence.conclude(task, history, known, effects):
        return unjudged, None

    claim = Claim(
        ctx.step,
        task.deliverable,
        known,
        effects,
        earlier=history[task.counted_from : -1],
        has_dropped_checks=bool(checks.dropped(journal, task.id)),
        self_judged=routes.judges_itself(ctx.rt, ctx.task),
    )
    if not (graded := _verdict_that_suffices(ctx, claim, as_judged)):
        changes = start_of_work.changes(ctx)
        steps.save(journal, ctx.step, changes=[NO_CHANGE] if changes == [] else changes or [])
        request = history[began - 1].output if began else task.goal
        claim = replace(
            claim,
            changed_owners_files=_changed_owners_files(ctx, changes, history[began:]),
            is_bare=changes == [] and _is_bare(request, history[began:]),
        )
        graded = judge.grade_report(ctx)
    claim = replace(claim, report=graded)
    to, objection = proof.decide(claim)
    if to.state != "running" and not task.deliverable:
        tasks.update(journal, task.id, deliverable=claim.wanted if claim.proof in (None, "judge") else "change")
    return branch.hand_over(ctx, to), objection


def _verdict_that_suffices(ctx: StepContext, claim: Claim, as_judged: list[Check]) -> Step | None:
    """Return the report with the verdict on the turn before it, if that verdict already finds a proven change done.

    That call ran while the report was written, so the owner waits for no other. It has not seen the report, so one
    that speaks of a failure gets its own. If that call never began, the report's own grades the turn too.
    """
    journal, previous = ctx.rt.journal, claim.earlier[-1] if claim.earlier else None
    if not (
        previous
        and previous.turn
        and proof.proof(as_judged, claim.effects)
        and proof.proof(claim.checks, claim.effects)
        and not wording.admits_failure(claim.report.output)
    ):
        return None
    judge.wait(ctx.task.id)
    for step in steps.of_task(journal, ctx.task.id, previous.turn - 1)[:-1]:
        if step.findings.get("wanted") != "answer" and not step.objection:
            report = replace(step, tool=claim.report.tool, output=claim.report.output)
            if proof.decide(replace(claim, report=report))[0].state == "done":
                return steps.share_verdict(journal, step, ctx.step)
    return None


def _is_bare(request: str, history: list[Step]) -> bool:
    """Return whether a report claims a change, though no step made one outside the workdir, such as to memory."""
    has_acted = any(step.ok and step.intent_at and not start_of_work.writes_files(step) for step in history)
    return not has_acted and wording.claims_change(request, history[-1].output)


def _changed_owners_files(ctx: StepContext, changes: list[str] | None, history: list[Step]) -> bool:
    """Return whether the workdir is a folder of the owner's, and not as it was."""
    task = ctx.task
    if not start_of_work.is_owners_folder(ctx.rt.journal, task):
        return False
    if changes is not None:
        return bool(changes)
    first_write = min((step.intent_at for step in history if step.intent_at), default=task.created_at)
    return bool(places.worker_of(task.workdir)) or workdir.changed_since(ctx.workdir, first_write)

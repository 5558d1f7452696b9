"""What counts as proof, and what a verdict leads to."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from conway.core.spec import Deliverable
from conway.core.states import Transition
from conway.core.types import Check, Objection, Step, StepKind
from conway.util.text import clip

DONE_ABOVE = 0.8
POOR_BELOW = 0.5
BLOCKED = "BLOCKED"
SAME_REFUSALS = 2  # times that a report is sent back for the same failure of a check
MAX_REFUSALS = 5
OWN_CHECK_FAILS = "Fix the work. If the check itself is wrong, call plan with all your checks and replace_because."
ADD_A_CHECK = (
    "If you changed something, call plan with a check that shows it, and repeat no outside effect. "
    "If only an answer was wanted, leave the workdir as you found it."
)
RESTORE_THE_CHECK = "Make the work meet it, and give it to plan again, word for word."
GAP = re.compile(r"\[?(?:\.\.\.|…)\]?|\\n|\n")


def quoted(evidence: str, outputs: Iterable[str]) -> bool:
    """Whether the evidence really occurs in a recorded output, however it was wrapped."""
    quote = " ".join(evidence.split())
    forms = {quote, quote.strip("\"'`")} - {""}
    return any(form in " ".join(output.split()) for output in outputs for form in forms)


def attested(evidence: str, outputs: Sequence[str], actions: Sequence[str]) -> bool:
    """A judge may join passages, and quote a command with its result. Each must be real, and one an output."""
    if quoted(evidence, outputs):
        return True
    passages = {text for part in GAP.split(evidence) if (text := part.strip(" \t\r.\"'`\u201c\u201d\u2018\u2019"))}
    rest = {passage for passage in passages if not quoted(passage, outputs)}
    return rest != passages and all(quoted(passage, actions) for passage in rest)


def is_blocked(step: Step) -> bool:
    return step.tool == StepKind.MESSAGE and step.output.lstrip("*# ").startswith(BLOCKED)


def unacknowledged(effects: Sequence[Step]) -> list[Step]:
    """The outside effects that may have happened and that nothing vouches for."""
    made_good = {step.fingerprint for step in effects if step.receipt == "acknowledged"}
    return [step for step in effects if step.receipt != "rejected" and step.fingerprint not in made_good]


def proof(checks: Sequence[Check], effects: Sequence[Step]) -> str | None:
    """Return the strongest proof of a change that the task has. `effects` are its outside steps."""
    if not all(check.passed for check in checks):
        return None
    if provers := {check.author for check in checks if check.proves}:
        return "model_checks" if provers == {"model"} else "checks"
    return "receipt" if _has_acted(effects) and not unacknowledged(effects) else None


def _has_acted(effects: Sequence[Step]) -> bool:
    return any(step.receipt != "rejected" for step in effects)


def request_began(history: Sequence[Step]) -> int:
    """Return the number of the step with the owner's latest request, or 0 if that is the task's goal."""
    return max((step.n for step in history if step.tool == StepKind.FOLLOW_UP), default=0)


def veto(checks: Sequence[Check]) -> str | None:
    failing = [f"`{check.spec}` fails: {clip(check.output, 2000)}" for check in checks if check.passed is False]
    return "Not done. The check " + "\nThe check ".join(failing) if failing else None


@dataclass(frozen=True)
class Claim:
    """A report of the model's, which carries its verdict, and all else that decides what follows it."""

    report: Step
    deliverable: Deliverable | None  # as the model declared it
    checks: Sequence[Check]
    effects: Sequence[Step]
    earlier: Sequence[Step] = ()  # the steps since the owner last stepped in
    has_dropped_checks: bool = False
    changed_owners_files: bool = False
    self_judged: bool = False
    is_bare: bool = False  # it says that it made the change that was asked for, and nothing was done

    @property
    def wanted(self) -> Deliverable:
        said = {self.deliverable, self.report.findings.get("wanted")} - {None}
        return "change" if "change" in said or (self.is_bare and not said) else "answer"

    @property
    def proof(self) -> str | None:
        if found := proof(self.checks, self.effects):
            return found
        changed_nothing = not (_has_acted(self.effects) or self.changed_owners_files)
        return "judge" if self.wanted == "answer" and changed_nothing and all(c.passed for c in self.checks) else None


def decide(claim: Claim) -> tuple[Transition, Objection | None]:
    """Return what follows a report, and if it is sent back, why."""
    report = claim.report
    if is_blocked(report):
        return Transition("waiting", report.output, "answer"), None
    if objection := veto(claim.checks):
        return _after_failing_check(claim, objection)
    doubt, advice = _doubt(claim)
    if not doubt:
        return Transition("done", report.output, proof=claim.proof), None
    if advice and not any(step.objection == "proof" for step in claim.earlier):
        return Transition(text=f"Not proven yet: {doubt}. {advice} Then report again, in full."), "proof"
    return _review(report, doubt), None


def _after_failing_check(claim: Claim, objection: str) -> tuple[Transition, Objection | None]:
    report = claim.report
    only_models = all(check.author == "model" for check in claim.checks if check.passed is False)
    feedback = f"{objection}\n{OWN_CHECK_FAILS}" if only_models else objection
    refused = [step for step in claim.earlier if step.objection == "checks"]
    if sum(step.feedback == feedback for step in refused) < SAME_REFUSALS and len(refused) < MAX_REFUSALS:
        return Transition(text=feedback), "checks"
    if only_models and report.status == "done":
        failing = next(check for check in claim.checks if check.passed is False)
        return _review(
            report, f"the judge thinks the work right, but the model's own check `{failing.spec}` fails"
        ), None
    return Transition("failed", objection, doubt=f"The model's report: {report.output}"), None


def _doubt(claim: Claim) -> tuple[str | None, str | None]:
    """Return what is not proven, if anything, and what the model could do about that, if anything."""
    report, reason = claim.report, (claim.report.reason or "").rstrip(". ")
    if report.score is None:
        return "the judge gave no verdict", None
    if report.status != "done":
        return (
            f"the judge finds the goal not met: {reason}",
            "Put that right if you safely can, or show that it is met.",
        )
    if claim.has_dropped_checks and not report.findings.get("rightly_withdrawn"):
        return f"the judge does not agree that a withdrawn check was wrong: {reason}", RESTORE_THE_CHECK
    if not claim.proof:
        return _missing(claim.checks, claim.effects), ADD_A_CHECK
    if claim.proof != "judge" and (uncovered := report.findings.get("uncovered")):
        return f"no check covers this: {uncovered.rstrip('. ')}", "Add a check for it with plan."
    if report.score <= DONE_ABOVE:
        return f"the judge is unsure ({report.score:.2f}): {reason}", "Settle that, with a check if one can."
    if not report.evidence_found:
        return "the judge's evidence is in no recorded output", None
    if claim.proof == "model_checks" and claim.self_judged:
        return "the model wrote the checks and judged them too. Give a check of your own, or set models.judge", None
    return None, None


def _review(report: Step, doubt: str) -> Transition:
    return Transition("review", report.output, "review", doubt=f"Not proven: {doubt}.")


def conclude_routine(checks: Sequence[Check], result: str) -> Transition:
    """The end of a routine whose steps all succeeded."""
    if not all(check.passed for check in checks):
        return Transition("failed", veto(checks) or _missing(checks, []))
    return Transition("done", result, proof="checks" if any(check.proves for check in checks) else "steps")


def _missing(checks: Sequence[Check], effects: Sequence[Step]) -> str:
    for check in checks:
        if check.passed is None:
            return f"the check `{check.spec}` could not run: {check.output}"
    if open_effects := unacknowledged(effects):
        return f"no check or receipt shows that step {open_effects[0].n} worked"
    return "no check went from failing to passing"

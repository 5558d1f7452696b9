"""Watch a task until it ends or needs the owner, and run it here if nothing else will."""

import logging
import signal
import sys
import termios
import time
from contextlib import suppress
from dataclasses import replace

import typer

from conway import head_start
from conway.cli import format_steps, shown
from conway.cli.output import COLOURS, emit, fail, progress, say
from conway.context import Runtime
from conway.core.reports import PROOFS, summary
from conway.core.states import ENDED
from conway.core.types import Step, StepKind, Task
from conway.errors import ConwayError
from conway.journal import handed, outbox, steps, tasks
from conway.journal.views import task_json
from conway.owner import answers, choices, drafts
from conway.owner.answers import TIME_TO_SEE
from conway.tasks.solo import Solo
from conway.util import logs
from conway.util.text import dollars, printable

OPEN = ("new", "choosing", "chosen", "executing", "executed", "evaluating", "held")


def follow(rt: Runtime, task_id: int, as_json: bool, owns: bool) -> None:
    """Print a task's progress until it ends or needs the owner.

    `owns` says that Ctrl-C cancels the task, rather than just leaving it.
    """
    logs.configure(rt.mask, logging.WARNING)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    solo, narrator = Solo(rt), Narrator(rt, task_id)
    # A spent day or a bad key may have been put right since the task last looked.
    tasks.wake(rt.journal, tasks.active(rt.journal, tasks.get(rt.journal, task_id)).id)
    try:
        head_start.allow_interruption()
        while True:
            task = tasks.active(rt.journal, tasks.get(rt.journal, task_id))
            narrator.update()
            if task.state in ENDED or (task.needs and not ask(rt, task)):
                break
            solo.drive(task)
            time.sleep(0.01 if time.time() - narrator.changed < 30 else 0.1)
    except (KeyboardInterrupt, typer.Abort):
        if owns:
            with suppress(ConwayError):
                progress(answers.cancel(rt, task_id))
        solo.finish(2 if owns else 0)
        raise typer.Exit(130) from None
    if solo.started:
        outbox.mark_seen(rt.journal, task.id)
    solo.finish(2)
    shown.note(rt, task)
    if as_json:
        emit(task_json(rt.journal, tasks.get(rt.journal, task_id)))
    raise typer.Exit(_conclude(rt, task, as_json, narrator.report))


class Narrator:
    """Prints the model's words as they come, and each step once as it starts and once as it ends."""

    def __init__(self, rt: Runtime, task_id: int) -> None:
        self._rt, self._task_id = rt, task_id
        self._closed: dict[int, int] = {}
        self._announced: set[int] = set()
        self._ungraded: set[int] = set()  # steps that ended before their verdict came
        self._held: str | None = None
        self._streamed = ""  # of the reply that is being written
        self.report: str | None = None  # the last one that was shown
        self.changed = time.time()

    def update(self) -> None:
        journal = self._rt.journal
        family = tasks.family(journal, tasks.get(journal, self._task_id))
        news = [step for task in family for step in steps.of_task(journal, task.id, self._closed.get(task.id, 0))]
        if not self._streamed:
            self._tell_verdicts()
        for step in sorted(news, key=lambda step: step.id):
            self._tell(step)
        if news and news[-1].state == "choosing":
            self._stream(drafts.read(self._rt, news[-1].task_id))
        if family[0].state not in ENDED and (held := self._rt.held()) != self._held:
            self._held = held
            progress(held or "Going on", "yellow")

    def _tell_verdicts(self) -> None:
        for step in steps.graded(self._rt.journal, sorted(self._ungraded)) if self._ungraded else ():
            self._ungraded.remove(step.id)
            if step.status:
                progress(f"{format_steps.MARGIN}Step {step.n}: {format_steps.facts(step)}")

    def _stream(self, text: str) -> None:
        if not text or text == self._streamed:
            return
        # A reply that is asked for again starts afresh.
        more = text.removeprefix(self._streamed) if text.startswith(self._streamed) else f"\n{text}"
        typer.echo(printable(more), nl=False, err=True)
        self._streamed, self.changed = text, time.time()

    def _tell(self, step: Step) -> None:
        is_report = step.tool == StepKind.MESSAGE
        if step.tool and step.id not in self._announced:
            self._announced.add(step.id)
            self.changed = time.time()
            if words := step.output if is_report else step.thought:
                self._stream(f"{words}\n")
            self._streamed, self.report = "", step.output if is_report else None
            if not is_report:
                where = "" if step.task_id == self._task_id else f"[sub-task {step.task_id}] "
                progress(where + format_steps.opening(replace(step, thought="")))
        if step.state not in OPEN:
            self._closed[step.task_id] = step.n
            if step.turn and step.reason is None:
                self._ungraded.add(step.id)
            if step.tool and (lines := format_steps.closing(replace(step, output="") if is_report else step, 600)):
                progress(lines, None if step.state == "done" else COLOURS.get(step.state))


def ask(rt: Runtime, task: Task) -> bool:
    """Put an approval or a question to the owner, if they are at the terminal. Whether they answered."""
    if task.needs not in ("approval", "answer") or not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    progress(task.reason or "", "yellow")
    time.sleep(TIME_TO_SEE)
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before it could be read is no answer to it
    try:
        if task.needs == "answer":
            text = typer.prompt("Your answer (empty to answer later)", "", show_default=False, err=True)
            return bool(text.strip() and answers.act(rt, task.id, "reply", text, task.updated_at))
        choice = typer.prompt("Run it? [y]es, [a]lways, [n]o, [l]ater", "later", err=True).strip().lower()
        if choice in ("y", "yes", "a", "always"):
            progress(answers.act(rt, task.id, "always" if choice[0] == "a" else "approve", seen=task.updated_at))
        elif choice in ("n", "no"):
            reason = typer.prompt("Why not?", "", show_default=False, err=True)
            progress(answers.act(rt, task.id, "deny", reason, task.updated_at))
        else:
            return False
    except ConwayError as error:  # it was answered elsewhere meanwhile
        fail(str(error))
    return True


def _conclude(rt: Runtime, task: Task, as_json: bool, streamed: str | None) -> int:
    if task.needs == "setup":
        fail(f"{task.reason} Task {task.id} is kept" + (f": conway retry {task.id}" if task.state == "waiting" else ""))
        return 2
    if task.state == "done":
        is_on_screen = task.result == streamed and sys.stdout.isatty() and sys.stderr.isatty()
        if task.result and not as_json and not is_on_screen:
            say(task.result)
        _name_files(rt, task)
        progress(f"Task {task.id} is done: {PROOFS[task.proof or '']}. It cost {dollars(task.cost_usd)}.", "green")
        return 0
    ending = "failed" if task.state == "failed" else f"is {format_steps.state(task)}"
    progress(f"Task {task.id} {ending}: {summary(task)}", COLOURS.get(task.state))
    _name_files(rt, task)
    if task.state in ("waiting", "review"):
        progress(choices.hint(rt.journal, task))
    return 1 if task.state in ENDED else 3


def _name_files(rt: Runtime, task: Task) -> None:
    for file in handed.of_task(rt.journal, task.root_id):
        progress(f"File: {file.path}")

"""The conversation in the terminal: replies go to stdout, and progress to stderr."""

import logging
import select
import signal
import sys
import time

import typer

from conway.cli import shown
from conway.cli.follow import Narrator, ask
from conway.cli.output import progress, say
from conway.context import Runtime
from conway.core.reports import details
from conway.core.states import AT_WORK, ENDED
from conway.core.types import Task
from conway.journal import chats, handed, outbox, tasks
from conway.owner import choices, conversations
from conway.owner.conversations import TERMINAL
from conway.tasks.solo import Solo
from conway.util import logs


class Talk:
    def __init__(self, rt: Runtime) -> None:
        self._rt, self._solo = rt, Solo(rt)
        self._is_typed = sys.stdin.isatty()
        self._shown = outbox.newest(rt.journal)
        self._files: set[int] = set()
        self._code = 0

    def run(self) -> int:
        logs.configure(self._rt.mask, logging.WARNING)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if self._is_typed:
            progress("Talk with Conway. /new starts afresh, /help lists the commands, and Ctrl-D leaves.")
        try:
            while line := self._next_line():
                if line.strip():
                    self._turn(line)
        except KeyboardInterrupt:
            self._code = 130
        self._solo.finish(2)
        return 0 if self._is_typed else self._code

    def _next_line(self) -> str:
        """Wait for a line, and meanwhile show what else comes for this chat, such as a reminder."""
        while self._is_typed:
            typer.echo("> ", nl=False, err=True)
            while not (has_line := _has_line(0.5)) and not self._news():
                pass
            if has_line:
                break
            progress("")
            self._show_news()
        return sys.stdin.buffer.readline().decode(errors="replace")

    def _turn(self, line: str) -> None:
        self._say(line)
        turn = chats.latest_turn(self._rt.journal, TERMINAL)
        if not (turn and turn.state in AT_WORK):
            self._show_news()
            return
        try:
            task = self._follow(turn)
        except (KeyboardInterrupt, typer.Abort):
            self._say("/stop")
            self._show_news()
            if not self._is_typed:
                raise KeyboardInterrupt from None
            return
        self._conclude(task)

    def _say(self, line: str) -> None:
        if remark := conversations.say(self._rt, *TERMINAL, line.strip()):
            say(remark)

    def _follow(self, turn: Task) -> Task:
        """Show a turn's steps until it ends or needs the owner. What they type meanwhile steers it."""
        rt = self._rt
        narrator = Narrator(rt, turn.id)
        tasks.wake(rt.journal, tasks.active(rt.journal, turn).id)
        while True:
            task = tasks.active(rt.journal, turn)
            narrator.update()
            if task.needs == "approval":
                asked_up_to = outbox.newest(rt.journal)
                if ask(rt, task):
                    self._shown = asked_up_to
                    continue
            if task.state in ENDED or task.needs:
                self._show_news(on_screen=narrator.report if sys.stdout.isatty() and sys.stderr.isatty() else None)
                return task
            self._solo.drive(task)
            if not self._is_typed:
                time.sleep(0.01)
            elif _has_line(0.01) and (line := sys.stdin.buffer.readline().decode(errors="replace")).strip():
                self._say(line)

    def _conclude(self, task: Task) -> None:
        journal = self._rt.journal
        for file in handed.of_task(journal, task.root_id):
            if file.id not in self._files:
                self._files.add(file.id)
                say(str(file.path))
        if task.state == "queued":
            progress(f"{task.reason} The task stays queued.", "yellow")
        elif task.needs not in (None, "answer"):
            progress(choices.hint(journal, task), "yellow")
        progress(details(task))
        shown.note(self._rt, task)
        if self._solo.started:
            outbox.mark_seen(journal, task.id)
        self._code = 0 if task.state == "done" else 1 if task.state in ENDED else 2 if task.needs == "setup" else 3

    def _news(self) -> list[outbox.Message]:
        sql = "SELECT outbox.* FROM outbox JOIN entries ON message_id = outbox.id WHERE outbox.id > ? AND channel = ?"
        return self._rt.journal.all(outbox.Message, f"{sql} ORDER BY outbox.id", self._shown, TERMINAL.channel)

    def _show_news(self, on_screen: str | None = None) -> None:
        """Print the new messages, less a report that was streamed to the same screen."""
        for message in self._news():
            self._shown = message.id
            if text := (message.body or message.text).removeprefix(on_screen or "").strip():
                say(text)


def _has_line(wait: float) -> bool:
    return bool(select.select([sys.stdin], [], [], wait)[0])

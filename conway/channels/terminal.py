"""The channel of last resort: the output of `conway up`."""

import logging

from conway.agent.reports import how_to_answer
from conway.channels.shapes import Channel
from conway.journal import tasks
from conway.journal.outbox import Message
from conway.runtime import Runtime

log = logging.getLogger(__name__)


def send(rt: Runtime, message: Message) -> None:
    task = tasks.get(rt.journal, message.task_id) if message.task_id else None
    hint = how_to_answer(task) if task and task.state == message.kind else ""
    log.info("%s", f"{message.text}\n{hint}".strip())


TERMINAL = Channel("terminal", lambda rt: True, send)

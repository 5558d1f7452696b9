"""The channel of last resort: the output of `conway up`."""

import logging

from conway.channels import chat
from conway.channels.shapes import Channel
from conway.journal.outbox import Message
from conway.runtime import Runtime

log = logging.getLogger(__name__)


def send(rt: Runtime, message: Message) -> None:
    hint = chat.hint(message, chat.subject(rt, message))
    log.info("%s", f"{message.text}\n{hint}".strip())


TERMINAL = Channel("terminal", lambda rt: True, send)

"""Send what the outbox holds. One channel's trouble never holds up another's messages."""

import logging
import time
import uuid

from conway.agent.retry import backoff
from conway.channels.shapes import Channel
from conway.errors import ConwayError, Refused, Transient
from conway.journal import health, outbox
from conway.journal.outbox import Message
from conway.runtime import Runtime
from conway.tasks import registry

log = logging.getLogger(__name__)


def route(rt: Runtime, name: str) -> Channel:
    if name == outbox.OWNER:
        name = rt.settings.channel or next(c.name for c in registry.CHANNELS if c.reaches_owner(rt))
    for channel in registry.CHANNELS:
        if channel.name == name:
            return channel
    raise ConwayError(f"There is no channel {name}. There are: {', '.join(c.name for c in registry.CHANNELS)}")


def deliver(rt: Runtime, name: str) -> None:
    while not rt.stopping.is_set() and (batch := outbox.due(rt.journal, name)):
        part = f"to {name}"
        for message in batch:
            try:
                channel = route(rt, name)
                part = f"to {channel.name}"
                rt.gate()
                channel.send(rt, message)
            except Refused as error:
                _give_up(rt, message, error)
            except Exception as error:
                return _keep(rt, part, message, error)
            else:
                outbox.close(rt.journal, message)
                health.record(rt.journal, part, None)
    return None


def alarm(rt: Runtime, text: str) -> None:
    """Tell the owner at once, past the outbox and the gate, for when neither can be relied on."""
    message = Message(0, str(uuid.uuid4()), outbox.OWNER, None, None, "alarm", text, {}, 0, 0, time.time())
    route(rt, outbox.OWNER).send(rt, message)


def _give_up(rt: Runtime, message: Message, error: Refused) -> None:
    log.warning("Could not deliver to %s: %s\n%s", message.channel, error, message.text)
    with rt.journal.write():
        outbox.close(rt.journal, message, str(error))
        if message.channel != outbox.OWNER:
            text = f"This could not be delivered to {message.channel}: {error}\n\n{message.text}"
            outbox.post(rt.journal, text, task_id=message.task_id)


def _keep(rt: Runtime, part: str, message: Message, error: Exception) -> None:
    if not isinstance(error, Transient | ConwayError):
        log.exception("Delivery %s failed inside Conway", part)
    wait = backoff(message.attempts + 1, error.retry_after if isinstance(error, Transient) else None)
    with rt.journal.write():
        rt.journal.update(
            "outbox", message.id, attempts=message.attempts + 1, due_at=time.time() + wait, error=str(error)
        )
        tell = isinstance(error, ConwayError) and message.channel != outbox.OWNER
        health.record(rt.journal, part, str(error), tell)

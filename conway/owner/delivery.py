"""Send what the outbox holds. One channel's trouble never holds up another's messages."""

import logging
import time
import uuid

from conway import registry
from conway.context import Runtime
from conway.errors import ConwayError, Refused, Transient, Unavailable
from conway.interfaces import Channel
from conway.journal import health, outbox
from conway.journal.outbox import Message
from conway.owner import choices
from conway.util.retry import pause_after

log = logging.getLogger(__name__)


_sent: set[str] = set()  # and not yet closed: on a full disk they would go out again at every tick


def _log(rt: Runtime, message: Message) -> None:
    log.info("%s", f"{message.text}\n{choices.hint_for(rt.journal, message)}".strip())


TERMINAL = Channel("terminal", lambda rt: True, _log)  # the last resort: the output of `conway up`


def route(rt: Runtime, name: str) -> Channel:
    channels = {each.channel.name: each.channel for each in registry.integrations() if each.channel}
    channels[TERMINAL.name] = TERMINAL
    if name == outbox.OWNER:
        name = rt.settings.channel or next(name for name, channel in channels.items() if channel.reaches_owner(rt))
    if name not in channels:
        raise ConwayError(f"There is no channel {name}. There are: {', '.join(channels)}")
    return channels[name]


def deliver(rt: Runtime, name: str) -> None:
    while not rt.stopping.is_set() and (batch := outbox.due(rt.journal, name)):
        for answered, message in enumerate(batch):
            try:
                rt.node.gate()
            except Transient:
                return  # no fault of the channel's: the next tick tries again, and the standby's line says why
            channel = None
            try:
                channel = route(rt, name)
                if message.uuid not in _sent:
                    channel.send(rt, message)
            except Refused as error:
                _give_up(rt, message, error)
            except Exception as error:
                _keep(rt, channel.name if channel else name, message, error, channel_works=bool(answered))
                break
            else:
                _sent.add(message.uuid)
                delivered(rt, channel, message)
                _sent.remove(message.uuid)


def delivered(rt: Runtime, channel: Channel, message: Message) -> None:
    """Close a message that was sent, and clear its channel's problem.

    A channel's line in `conway status` stays red for just as long as a message is stuck on that problem.
    """
    with rt.journal.write():
        outbox.close(rt.journal, message)
        known = {part.part: part.problem for part in health.parts(rt.journal)}
        known.setdefault(part_of(channel.name), None)
        for part, problem in known.items():
            if part.startswith(part_of("")) and not (problem and outbox.is_stuck_on(rt.journal, problem)):
                health.record(rt.journal, part, None)


def part_of(channel: str) -> str:
    return f"to {channel}"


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


def _keep(rt: Runtime, name: str, message: Message, error: Exception, channel_works: bool) -> None:
    """Put off a message that could not be sent.

    The whole channel waits, unless it has just taken another message and has not asked for a wait.
    """
    journal, part = rt.journal, part_of(name)
    if not isinstance(error, Unavailable | ConwayError):
        log.exception("Delivery %s failed inside Conway", part)
    with journal.write():
        in_a_row, now = outbox.fail(journal, message, str(error)), time.time()
        channel_due = now + pause_after(in_a_row, error)
        message_due = now + pause_after(message.attempts + 1, error)
        outbox.postpone_message(journal, message, max(channel_due, message_due))
        if not channel_works or (isinstance(error, Unavailable) and error.retry_after):
            outbox.postpone(journal, message.channel, channel_due)
        health.record(journal, part, str(error))
        if isinstance(error, ConwayError) and message.channel != outbox.OWNER:
            outbox.post(journal, text := f"{part}: {error}", key=f"{text} {rt.today()}")
            health.mark_told(journal, part)

"""The long poll. Telegram may forget an update only when the journal, and any standby, has what came of it."""

import logging
from functools import cache
from itertools import count

from conway.context import Runtime
from conway.errors import ConwayError, Refused, Unavailable
from conway.integrations import inbox
from conway.integrations.telegram import bot, commands, edits, send, updates
from conway.integrations.telegram.receive import SOURCE, key, receive, tell
from conway.integrations.telegram.settings import Telegram
from conway.integrations.telegram.updates import Incoming, Json
from conway.interfaces import Source
from conway.journal import health
from conway.util.retry import backoff

log = logging.getLogger(__name__)
UPDATES = ("message", "edited_message", "callback_query")
LONG_POLL = 45
SETTLE = 0.8  # seconds for the rest of an album to arrive
AFTER_A_COMMENT = 0.35  # seconds for a forward to follow. One that comes later steers the task
LOOK_AGAIN = 1.0  # an update that is not acknowledged ends every long poll at once
CUT_OFF = "The standby is out of reach, so only commands are heard"
TAKEN_OVER = "The standby seems to have taken over the bot, so this node has stopped listening"


def persist(rt: Runtime) -> None:
    """Wait out an outage here. The usual waits grow to minutes, and an owner with a command will not wait so long."""
    for failures in count(1):
        try:
            return poll(rt)
        except Unavailable as error:
            health.record(rt.journal, SOURCE, str(error))
            if rt.stopping.wait(backoff(min(failures, 4), error.retry_after)) or not bot.is_set_up(rt):
                break
    return None


def poll(rt: Runtime) -> None:
    """Listen until Conway stops or it is given another bot. After a fault, return at the first success."""
    polled, well = _bot(rt), rt.journal.value("SELECT problem IS NULL FROM health WHERE part = ?", SOURCE)
    offset, wait, told = None, 0, set[str]()
    while _bot(rt) == polled and not rt.stopping.is_set():
        try:
            # An offset is used once and never stored: ids start again after a quiet week, and it would discard them.
            batch, offset, wait = _fetch(rt, offset, wait), None, LONG_POLL
        except bot.Conflict:
            if _gate_is_open(rt):
                raise
            health.record(rt.journal, SOURCE, TAKEN_OVER)
            while not rt.stopping.wait(LOOK_AGAIN) and not _gate_is_open(rt):
                pass
            return
        if _bot(rt) != polled or rt.stopping.is_set():  # the updates stay with Telegram
            return
        if batch and not _take(rt, batch, told):
            health.record(rt.journal, SOURCE, CUT_OFF)
            well = False
            rt.stopping.wait(LOOK_AGAIN)
            continue
        offset = batch[-1]["update_id"] + 1 if batch else None
        if well:
            _offer_menu(rt, rt.secrets.get(bot.TOKEN))
        elif offset:
            wait = 0
        else:
            return


def _bot(rt: Runtime) -> tuple[object, ...]:
    return bot.is_set_up(rt), rt.secrets.get(bot.TOKEN), rt.settings.of(Telegram).url


def _fetch(rt: Runtime, offset: int | None, wait: int) -> list[Json]:
    def get(**arguments: int | None) -> list[Json]:
        try:
            return list(bot.call(rt, "getUpdates", allowed_updates=UPDATES, **arguments))
        except Refused as error:
            raise ConwayError(str(error)) from None

    batch = get(offset=offset, timeout=wait)
    while batch and _is_owners(rt, last := batch[-1]) and (updates.may_go_on(last) or updates.may_introduce(last)):
        send.typing(rt, updates.address(last["message"]))
        if rt.stopping.wait(SETTLE if updates.may_go_on(last) else AFTER_A_COMMENT):
            break
        batch, before = get(), batch
        if len(batch) <= len(before):
            break
    return batch


def _take(rt: Runtime, batch: list[Json], told: set[str]) -> bool:
    """Deal with the updates, and say whether they may be acknowledged."""
    covered = not rt.node.held()  # the lease: asking the standby itself would delay every task
    for heard in _news(rt, batch):
        if covered or heard.is_command:
            receive(rt, heard)
        elif (first := key(rt, heard.messages[0], heard.press)) not in told:
            told.add(first)
            tell(rt, heard, commands.Answer(f"{CUT_OFF}. Telegram keeps this for up to a day, until it can be taken."))
    for edited in [update["edited_message"] for update in batch if covered and "edited_message" in update]:
        if _is_owners(rt, {"message": edited}):
            edits.take(rt, edited)
    if not (covered and _gate_is_open(rt)):
        return False
    for stranger in {updates.sender(update) for update in batch if not _is_owners(rt, update)} - {None}:
        log.info("Ignored Telegram user %s, who is not in telegram.owners", stranger)
    return True


def _news(rt: Runtime, batch: list[Json]) -> list[Incoming]:
    def is_new(update: Json) -> bool:
        press = update.get("callback_query")
        return inbox.is_new(rt, SOURCE, key(rt, (press or update)["message"], press))

    return updates.gather([update for update in batch if _is_owners(rt, update) and is_new(update)])


def _is_owners(rt: Runtime, update: Json) -> bool:
    return updates.sender(update) in rt.settings.of(Telegram).owners


def _gate_is_open(rt: Runtime) -> bool:
    """Whether the standby has all that is committed. With none set up, there is nothing to wait for."""
    try:
        rt.node.gate()
    except Unavailable:
        return False
    return True


@cache
def _offer_menu(rt: Runtime, token: str | None) -> None:
    """Register the command menu, once for each bot."""
    menu = [{"command": name, "description": about} for name, about in commands.menu(rt).items()]
    send.attempt(rt, "setMyCommands", commands=menu)


BOT_CHAT = Source(SOURCE, lambda rt: 0 if bot.is_set_up(rt) else None, persist, has_key=True)

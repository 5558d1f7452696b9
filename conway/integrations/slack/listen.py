"""Socket Mode. An event is acknowledged only when the journal, and any standby, has what came of it."""

import html
import json
import logging
import re
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

from conway.context import Runtime
from conway.errors import ConwayError, Refused, Transient, Unavailable
from conway.integrations import chat, inbox, incoming
from conway.integrations.markup import Span
from conway.integrations.slack import api, channel
from conway.integrations.slack.channel import CHANNEL
from conway.integrations.slack.settings import Slack
from conway.interfaces import Source
from conway.journal import health, outbox
from conway.journal.chats import Chat
from conway.owner import commands, conversations
from conway.util.text import one_line

log = logging.getLogger(__name__)
Json = dict[str, Any]
Answer = str | Callable[[], str]
LOOK_EVERY = 1.0  # at whether Conway is stopping
RESENT_WITHIN = 600  # seconds, after which Slack has given up sending an event again
PRESENCE = "slack:presence"  # when an owner last mentioned Conway in a channel, and when it last listened
NOTE_EVERY = 60
LONG_GAP = 300  # seconds away, after which a mention may be lost
MENTIONS_MATTER_FOR = 30 * 86400  # seconds after the last one


def listen(rt: Runtime) -> None:
    """Hold one connection, until Slack asks for a new one, Conway stops or the tokens change."""
    from websockets.exceptions import WebSocketException
    from websockets.sync.client import connect

    connected_as = _app(rt)
    try:
        url = api.call(rt, "apps.connections.open", {}, api.APP_TOKEN)["url"]
        with connect(url, open_timeout=rt.settings.of(Slack).timeout, close_timeout=1) as socket:
            health.record(rt.journal, CHANNEL, None)
            _catch_up(rt)
            while _app(rt) == connected_as and not rt.stopping.is_set():
                _tell_of_gap(rt, time.time())
                try:
                    envelope = json.loads(socket.recv(LOOK_EVERY))
                except TimeoutError:
                    continue
                if envelope.get("type") == "disconnect":
                    return
                if "envelope_id" in envelope:
                    reply = _take(rt, envelope.get("payload", {}))
                    try:
                        rt.node.gate()
                        socket.send(json.dumps({"envelope_id": envelope["envelope_id"]}))
                    finally:
                        reply()
    except Refused as error:
        raise ConwayError(f"Slack refused a Socket Mode connection: {error}") from None
    except (WebSocketException, OSError) as error:  # its text may quote the URL, which holds a ticket
        raise Transient(f"The connection to Slack was lost ({type(error).__name__})") from None


def _app(rt: Runtime) -> tuple[object, ...]:
    return channel.listens(rt), rt.secrets.get(api.APP_TOKEN), rt.settings.of(Slack).url


def _catch_up(rt: Runtime) -> None:
    """Take the direct messages that came while Conway was away. Old ones may be stale, so they are only listed."""
    newest = (
        "SELECT max(key) FROM received WHERE source = ? AND key GLOB 'D*/[0-9]*' "
        "GROUP BY substr(key, 1, instr(key, '/'))"
    )
    for (key,) in rt.journal.rows(newest, CHANNEL):
        channel_id, _, since = key.partition("/")
        try:
            found = api.history(rt, channel_id, since)
        except (Refused, ConwayError) as error:  # a missing scope must not keep Conway from listening
            log.warning("Could not look for missed Slack messages: %s", error)
            continue
        events = [each | {"channel": channel_id, "channel_type": "im"} for each in found]
        events = [each for each in events if _is_for_conway(each) and each.get("user") in rt.settings.of(Slack).owners]
        if old := [each for each in events if time.time() - float(each["ts"]) > RESENT_WITHIN]:
            lines = [inbox.quote(one_line(_readable(each.get("text", "")), 200) or "(a file)") for each in old]
            text = "\n".join(["I was away, and have not acted on these. Send again what you still want:", *lines])
            with rt.journal.write(durable=True):
                outbox.post(rt.journal, text, channel=CHANNEL, address=channel.address_of(channel_id, ""))
                inbox.mark(rt, CHANNEL, *(f"{channel_id}/{each['ts']}" for each in old))
        for event in events:
            _take(rt, {"event": event})()


def _tell_of_gap(rt: Runtime, now: float) -> None:
    """Tell an owner who uses mentions that some may be lost. Conway has no right to read a channel's history."""
    mentioned_at, listened_at = rt.journal.get(PRESENCE, (0, now))
    if now - listened_at < NOTE_EVERY or listened_at - mentioned_at > MENTIONS_MATTER_FOR:
        return
    with rt.journal.write():
        rt.journal.put(PRESENCE, [mentioned_at, now])
        if now - listened_at > LONG_GAP:
            since = f"{datetime.fromtimestamp(listened_at, rt.settings.zone):%a %d %b %H:%M}"
            text = f"I was away since {since}. If you mentioned me in a channel and got no answer, do so again."
            outbox.post(rt.journal, text, channel=CHANNEL)


def _take(rt: Runtime, payload: Json) -> Callable[[], None]:
    """Act on a message or a press, and return what then replies to it."""
    if payload.get("type") == "block_actions":
        event, user, press = payload.get("message", {}), payload["user"]["id"], payload["actions"][0]
        channel_id = payload.get("channel", {}).get("id", "")
        key = f"{channel_id}/press {press['action_ts']}"
    elif _is_for_conway(event := payload.get("event", {})):
        user, press, channel_id = event.get("user"), None, event["channel"]
        key = f"{channel_id}/{event['ts']}"
    else:
        return lambda: None
    if user not in rt.settings.of(Slack).owners:
        log.info("Ignored Slack user %s, who is not in slack.owners", user)
        return lambda: None
    if not inbox.is_new(rt, CHANNEL, key):
        return lambda: None
    where = Chat(CHANNEL, channel.address_of(channel_id, event.get("thread_ts") or event.get("ts", "")))
    try:
        act = _press(rt, press.get("value", "")) if press else _message(rt, where, event, key)
        with rt.journal.write(durable=True):
            answer = act()
            if event.get("type") == "app_mention":
                rt.journal.put(PRESENCE, [time.time()] * 2)
            if not callable(answer):
                inbox.mark(rt, CHANNEL, key)
        text = answer() if callable(answer) else answer
    except Exception as error:
        text = incoming.explain(error)
    inbox.mark(rt, CHANNEL, key)  # for an undo only now, so that one which a crash cuts short is taken up again

    def reply() -> None:
        if not (press or text):  # a bot cannot show typing
            api.attempt(rt, "reactions.add", {"channel": channel_id, "timestamp": event["ts"], "name": "eyes"})
        _tell(rt, where, user, text, only_them=bool(press) or not channel.is_direct(where.address))

    return reply


def _is_for_conway(event: Json) -> bool:
    is_direct = event.get("type") == "message" and event.get("channel_type") == "im"
    by_person = "bot_id" not in event and event.get("subtype") in (None, "file_share", "thread_broadcast")
    return by_person and (is_direct or event.get("type") == "app_mention")


def _press(rt: Runtime, data: str) -> Callable[[], Answer]:
    return lambda: chat.details(rt, data) or chat.press(rt, data)


def _message(rt: Runtime, where: Chat, event: Json, key: str) -> Callable[[], Answer]:
    """Do the slow part, and return what is left for the transaction."""
    text = _readable(re.sub(r"^\s*<@\w+(\|[^>]*)?>[\s:,]*", "", event.get("text", "")))
    # Slack keeps a message that starts with a slash for itself, so ! does too.
    command = commands.parse(re.sub(r"^!", "/", text))
    if command and (text.startswith("/") or command[0] in (*commands.MENU, "help")):
        return lambda: commands.run(rt, where, *command)
    files, heard = [], []
    for file in event.get("files", []):
        try:
            data = api.download(rt, file)
        except Unavailable as error:
            raise Refused(f"I could not fetch the file, and have started nothing. Send it again. ({error})") from None
        if file.get("subtype") == "slack_audio" and file.get("user") == event["user"]:
            heard.append(incoming.transcript(rt, data, file.get("mimetype", "audio/mp4")))
        else:
            files.append(inbox.Attachment(file.get("name", "file"), data))
    shared = [_readable(each.get("text") or each.get("fallback", "")) for each in event.get("attachments", [])]
    said = incoming.compose(rt, key, "\n".join([text, *heard]).strip(), inbox.quote("\n\n".join(shared)), files)
    return lambda: incoming.show_transcripts(heard, conversations.take(rt, where, said).remark)


def _readable(text: str) -> str:
    """Undo Slack's markup of links, and its escapes."""
    text = re.sub(r"<(?:mailto:([^|>]+)|(https?://[^|>]+))(?:\|[^>]*)?>", lambda link: link[1] or link[2], text)
    return re.sub(r"&(amp|lt|gt);", lambda entity: html.unescape(entity[0]), text).strip()


def _tell(rt: Runtime, where: Chat, user: str, text: str, only_them: bool) -> None:
    method, reader = ("chat.postEphemeral", user) if only_them else ("chat.postMessage", None)
    try:
        for part in channel.divide([Span(rt.mask(text))]):
            api.call(rt, method, channel.content(part) | channel.where(where.address) | {"user": reader})
    except (Unavailable, Refused, ConwayError):
        outbox.post(rt.journal, text, channel=CHANNEL, address=user if only_them else where.address)


SOCKET = Source(CHANNEL, lambda rt: 0 if channel.listens(rt) else None, listen, has_key=True)

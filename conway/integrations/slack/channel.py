"""Posts to Slack, through incoming webhooks or a bot token.

An address is a channel. That of a conversation is a channel's id, a slash, and outside a direct message its thread.
"""

import re
from functools import partial
from html import escape
from typing import Any

from conway.context import Runtime
from conway.errors import ConwayError, Refused
from conway.integrations import chat, live, markup
from conway.integrations.chat import Buttons
from conway.integrations.markup import Span
from conway.integrations.slack import api
from conway.integrations.slack.api import APP_TOKEN, TOKEN, WEBHOOK
from conway.integrations.slack.settings import Slack, slack_name
from conway.journal.chats import Chat
from conway.journal.handed import HandedFile
from conway.journal.outbox import Message
from conway.owner import choices
from conway.util.text import printable

CHANNEL = "slack"
CONVERSATION = re.compile(r"[CDG][A-Z0-9]+/[0-9.]*")
MAX_TEXT = 4000
MAX_SECTION = 3000  # of the text above buttons
INERT = {"parse": "none", "link_names": False, "unfurl_links": False, "unfurl_media": False}
MARKS = {"bold": "*", "italic": "_", "strikethrough": "~", "code": "`"}

_escaped = partial(escape, quote=False)  # &, < and >: what makes <!channel> and disguised links


def listens(rt: Runtime) -> bool:
    return bool(rt.secrets.get(APP_TOKEN) and rt.secrets.get(TOKEN) and rt.settings.of(Slack).owners)


def is_direct(address: str | None) -> bool:
    """Return whether an address is that of an owner's direct messages."""
    return bool(address and address.startswith("D") and address.endswith("/"))


def address_of(channel_id: str, thread: str) -> str:
    return f"{channel_id}/" if channel_id.startswith("D") else f"{channel_id}/{thread}"


def reaches_owner(rt: Runtime) -> bool:
    return bool(rt.secrets.get(destination(rt, None)[1]))


def is_set_up(rt: Runtime) -> bool:
    return bool(rt.secrets.get(WEBHOOK) or rt.secrets.get(TOKEN) or rt.settings.of(Slack).webhooks)


def named(rt: Runtime) -> list[str]:
    """The channels that the owner's settings name."""
    settings = rt.settings.of(Slack)
    return list(dict.fromkeys(filter(None, [settings.channel, *settings.webhooks])))


def destination(rt: Runtime, address: str | None) -> tuple[str | None, str]:
    """The channel, and the name of the secret by which to post there. A webhook ignores any channel but its own."""
    settings = rt.settings.of(Slack)
    if address and CONVERSATION.fullmatch(address):
        return address, TOKEN
    if not (address or settings.channel or rt.secrets.get(WEBHOOK)) and listens(rt):
        return settings.owners[0], TOKEN
    try:
        channel = slack_name(address) if address else settings.channel
    except ValueError as error:
        raise Refused(f"{address!r} is not a Slack channel: {error}") from None
    if channel in settings.webhooks:
        return channel, settings.webhooks[channel]
    if channel and rt.secrets.get(TOKEN):
        return channel, TOKEN
    if channel == settings.channel:
        return channel, WEBHOOK
    known = f" There are: {', '.join(named(rt))}." if named(rt) else ""
    raise Refused(f"No Slack webhook is mapped to {channel}. The owner can add one to slack.webhooks.{known}")


def send(rt: Runtime, message: Message) -> None:
    task = chat.subject(rt, message)
    if chat.is_chatter(message, task):
        return
    channel, secret = destination(rt, message.address)
    place, is_two_way = f"slack {channel}", secret == TOKEN and listens(rt)
    asking, buttons = chat.buttons(rt, message) if is_two_way else (None, {})
    spans = chat.wording(rt, message, task)
    is_styled = any(span.styles or span.url for span in spans)
    if not (asking or CONVERSATION.fullmatch(channel or "")) and (hint := choices.hint_for(rt.journal, message)):
        spans.append(Span(f"\n\n{hint}"))

    def post(part: list[Span], last: bool) -> None:
        body = content(part, is_styled, buttons if last else {})
        try:
            if secret != TOKEN:
                return api.hook(rt, secret, body)
            sent = api.call(rt, "chat.postMessage", body | where(channel or ""))
        except Refused as error:
            # A notice for the owner has nowhere else to go, so it waits until their channel is put right.
            kind = Refused if message.address else ConwayError
            raise kind(f"Slack refused a post to {channel or 'the webhook'}: {error}") from None
        if message.id and (channel_id := sent.get("channel")):
            rt.journal.put(place, channel_id)  # an upload takes no name
            address = address_of(channel_id, where(channel or "")["thread_ts"] or sent["ts"])
            if is_two_way:
                chat.enter(rt, Chat(CHANNEL, address), message)
            if asking and last:
                live.track(rt, CHANNEL, address, sent["ts"], asking, is_ask=True)
        return None

    def upload(file: HandedFile, data: bytes) -> None:
        if secret != TOKEN:
            raise Refused("a webhook takes no files")
        api.upload(rt, file.name, data, rt.journal.get(place), where(channel or "")["thread_ts"])

    chat.send_parts(rt, message, place, divide(spans, MAX_SECTION if buttons else MAX_TEXT), post)
    for part in divide([Span(chat.send_files(rt, message, place, upload, "!show" if is_two_way else None))]):
        post(part, False)


def divide(spans: list[Span], limit: int = MAX_TEXT) -> list[list[Span]]:
    return markup.divide(spans, limit, lambda span: len(_mrkdwn(span)))


def where(address: str) -> dict[str, Any]:
    channel, _, thread = address.partition("/")
    return {"channel": channel, "thread_ts": thread or None}


def content(spans: list[Span], is_styled: bool = False, buttons: Buttons | None = None) -> dict[str, Any]:
    text = "".join(map(_mrkdwn, spans))
    body = {"text": text, "mrkdwn": is_styled, **INERT}
    if not buttons:
        return body
    shown = {"type": "mrkdwn", "verbatim": True} if is_styled else {"type": "plain_text", "emoji": False}
    row = [
        {"type": "button", "text": {"type": "plain_text", "text": label}, "action_id": label, "value": data}
        for label, data in buttons.items()
    ]
    return body | {
        "blocks": [{"type": "section", "text": shown | {"text": text}}, {"type": "actions", "elements": row}]
    }


def _mrkdwn(span: Span) -> str:
    text = _escaped(span.text)
    if "pre" in span.styles:
        return f"```\n{text}\n```"
    if not (words := text.strip()):
        return text
    marked = f"<{_escaped(span.url)}|{words}>" if span.url else words
    for style in span.styles:
        marked = f"{MARKS[style]}{marked}{MARKS[style]}"
    return text.replace(words, marked, 1)  # Slack wants no space inside the marks


def _change(rt: Runtime, method: str, address: str, ref: str, **body: Any) -> None:
    api.call(rt, method, {"channel": where(address)["channel"], "ts": ref, **body})


def _close_ask(rt: Runtime, address: str, ref: str) -> None:
    """Write an ask anew without its buttons, which Slack cannot remove by themselves."""
    asked = rt.journal.value(
        "SELECT coalesce(body, text) FROM live_messages m JOIN outbox o USING (task_id) "
        "WHERE m.address = ? AND ref = ? AND created_at >= as_of ORDER BY id",
        address, ref,
    )  # fmt: skip
    *_, last = divide([Span(printable(f"{asked or ''}\n\n(Answered)"))], MAX_SECTION)
    _change(rt, "chat.update", address, ref, **content(last), blocks=[])


def check(rt: Runtime) -> str:
    """Try every credential, posting nothing, and say what was found. Raises ConwayError or Transient."""
    found = []
    try:
        if rt.secrets.get(TOKEN):
            who = api.call(rt, "auth.test", {})
            found.append(f"the bot {who.get('user')} in {who.get('team')}")
        if rt.secrets.get(APP_TOKEN):
            if not listens(rt):
                raise ConwayError(f"To talk in Slack, Conway also needs {TOKEN}, and your member id in slack.owners")
            api.call(rt, "apps.connections.open", {}, APP_TOKEN)
            found.append("Socket Mode")
        for secret in [*([WEBHOOK] if rt.secrets.get(WEBHOOK) else []), *rt.settings.of(Slack).webhooks.values()]:
            api.hook(rt, secret, {}, ("no_text", "missing_text_or_fallback_or_attachments", "invalid_payload"))
            found.append(secret)
    except Refused as error:
        raise ConwayError(f"Slack refused: {error}") from None
    if not found:
        raise ConwayError(f"Slack is not set up: `conway secret set {WEBHOOK}`")
    return ", ".join(found)


SURFACE = live.Surface(
    CHANNEL,
    listens,
    pace=3.0,
    post=lambda rt, address, text: api.call(rt, "chat.postMessage", content([Span(text)]) | where(address))["ts"],
    edit=lambda rt, address, ref, text: _change(rt, "chat.update", address, ref, **content([Span(text)])),
    delete=lambda rt, address, ref: _change(rt, "chat.delete", address, ref),
    close_ask=_close_ask,
)

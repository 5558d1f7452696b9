"""Messages and files for the owner's chat. An address is a user's id, and after a slash any topic's."""

from contextlib import suppress
from typing import Any

from conway.context import Runtime
from conway.core.types import Task
from conway.errors import ConwayError, Refused, Unavailable
from conway.integrations import chat, live, markup
from conway.integrations.chat import Buttons
from conway.integrations.markup import Span
from conway.integrations.telegram import bot
from conway.integrations.telegram.settings import Telegram
from conway.journal import chats
from conway.journal.chats import Chat
from conway.journal.handed import HandedFile
from conway.journal.outbox import OWNER, Message
from conway.owner import choices

CHANNEL = "telegram"
MAX_TEXT = 4096
MAX_PHOTO = 10_000_000
PHOTO_TYPES = ("image/png", "image/jpeg", "image/webp")
MAX_ENTITIES = 100  # Telegram ignores any more in a message
NO_PREVIEW = {"is_disabled": True}  # or Telegram would fetch a URL in the text


def send(rt: Runtime, message: Message) -> None:
    owners, task = rt.settings.of(Telegram).owners, chat.subject(rt, message)
    if not owners:
        raise ConwayError("Telegram has nobody to write to: telegram.owners is empty")
    address = message.address or str(owners[0])
    if address.partition("/")[0] not in map(str, owners):
        raise Refused(f"{address} is not in telegram.owners")
    if chat.is_chatter(message, task):
        if task and task.state == "running" and message.address:
            typing(rt, address)
        return
    spans, (asking, buttons) = chat.wording(rt, message, task), chat.buttons(rt, message)
    spans += _how_to_reply(rt, message, address)

    def post(part: list[Span], last: bool) -> None:
        request = _request(rt, _chat_id(address), task) if task else None
        sent = say(rt, address, part, request, buttons if last else {})
        if task:
            link(rt, _chat_id(address), sent, task, from_owner=False)
        if asking and last:
            live.track(rt, CHANNEL, address, str(sent), asking, is_ask=True)

    def upload(file: HandedFile, data: bytes) -> None:
        def send_as(kind: str) -> None:
            sent = bot.call(rt, f"send{kind.title()}", {kind: (file.name, data, file.media_type)}, **_place(address))
            if task:
                link(rt, _chat_id(address), sent["message_id"], task, from_owner=False)

        send_as("document")
        # A photo shows in the chat, but Telegram shrinks it, so it does not replace the file.
        if file.media_type in PHOTO_TYPES and len(data) <= MAX_PHOTO:
            with suppress(Unavailable, Refused, ConwayError):
                send_as("photo")

    place = f"telegram {address}"
    chat.send_parts(rt, message, place, divide(spans), post)
    chat.enter(rt, Chat(CHANNEL, address), message)
    for part in divide([Span(chat.send_files(rt, message, place, upload, "/show"))]):
        post(part, False)


def _how_to_reply(rt: Runtime, message: Message, address: str) -> list[Span]:
    """Say that a task takes a reply, unless the owner's next message would answer it anyway."""
    if not (task := choices.current_task(rt.journal, message)):
        return []
    latest = chats.latest_turn(rt.journal, Chat(CHANNEL, address))
    if latest and latest.id == task.root_id and task.needs == "answer":
        return []
    replies = [choice for choice in choices.offered(rt.journal, task) if choice.action == "reply"]
    return [Span(f"\n\nReply to this message to {choice.purpose}.") for choice in replies]


def will_hear(rt: Runtime, address: str, messages: list[Message]) -> bool:
    """Whether any of these messages will be sent to this chat."""
    channels = [CHANNEL, OWNER] if rt.settings.channel in (None, CHANNEL) else [CHANNEL]
    return any(
        (message.address or str(rt.settings.of(Telegram).owners[0])) == address
        for message in messages
        if message.channel in channels and not chat.is_chatter(message, chat.subject(rt, message))
    )


def divide(spans: list[Span]) -> list[list[Span]]:
    def size(span: Span) -> int:
        entities = len(span.styles) + bool(span.url)
        return max(_length(span.text), entities * (MAX_TEXT // MAX_ENTITIES + 1))

    return markup.divide(spans, MAX_TEXT, size)


def say(rt: Runtime, address: str, spans: list[Span], reply_to: int | None, buttons: Buttons) -> int:
    """Send one message. Its styles go beside the text, so nothing in the text is read as markup."""
    sent = bot.call(
        rt, "sendMessage", **_place(address), text=markup.plain(spans), entities=_entities(spans) or None,
        link_preview_options=NO_PREVIEW, reply_markup=_keyboard(buttons) if buttons else None,
        reply_parameters={"message_id": reply_to, "allow_sending_without_reply": True} if reply_to else None,
    )  # fmt: skip
    return int(sent["message_id"])


def typing(rt: Runtime, address: str) -> None:
    attempt(rt, "sendChatAction", **_place(address), action="typing")


def attempt(rt: Runtime, method: str, /, **arguments: Any) -> None:
    """A courtesy, whose failure costs nothing."""
    with suppress(Unavailable, Refused, ConwayError):
        bot.call(rt, method, **arguments)


def link(rt: Runtime, chat_id: int, message_id: int, task: Task, from_owner: bool) -> None:
    values = (bot.chat_key(rt, chat_id), message_id, task.root_id, from_owner)
    rt.journal.run("REPLACE INTO telegram_messages VALUES (?, ?, ?, ?)", *values)


def task_of(rt: Runtime, chat_id: int, message_id: int) -> Task | None:
    sql = "SELECT tasks.* FROM telegram_messages JOIN tasks ON id = task_id WHERE chat = ? AND message_id = ?"
    return rt.journal.one(Task, sql, bot.chat_key(rt, chat_id), message_id)


def _request(rt: Runtime, chat_id: int, task: Task) -> int | None:
    sql = "SELECT max(message_id) FROM telegram_messages INDEXED BY telegram_requests WHERE task_id = ? AND chat = ?"
    found: int | None = rt.journal.value(f"{sql} AND from_owner", task.root_id, bot.chat_key(rt, chat_id))
    return found


def _chat_id(address: str) -> int:
    return int(address.partition("/")[0])


def _place(address: str) -> dict[str, Any]:
    topic = address.partition("/")[2]
    return {"chat_id": _chat_id(address), "message_thread_id": int(topic) if topic else None}


def _keyboard(buttons: Buttons) -> dict[str, Any]:
    return {"inline_keyboard": [[{"text": label, "callback_data": data} for label, data in buttons.items()]]}


def _length(text: str) -> int:
    return len(text.encode("utf-16-le", "replace")) // 2


def _entities(spans: list[Span]) -> list[dict[str, Any]]:
    entities, offset = list[dict[str, Any]](), 0
    for span in spans:
        extent = {"offset": offset, "length": _length(span.text)}
        entities += [{"type": style, **extent} for style in span.styles]
        if span.url:
            entities.append({"type": "text_link", "url": span.url, **extent})
        offset += extent["length"]
    return entities


def _post_progress(rt: Runtime, address: str, text: str) -> str:
    quietly = {"link_preview_options": NO_PREVIEW, "disable_notification": True}
    return str(bot.call(rt, "sendMessage", **_place(address), text=text, **quietly)["message_id"])


def _change(rt: Runtime, method: str, address: str, ref: str, **arguments: Any) -> None:
    bot.call(rt, method, chat_id=_chat_id(address), message_id=int(ref), **arguments)


SURFACE = live.Surface(
    CHANNEL,
    bot.is_set_up,
    pace=1.2,
    post=_post_progress,
    edit=lambda rt, address, ref, text: _change(
        rt, "editMessageText", address, ref, text=text, link_preview_options=NO_PREVIEW
    ),
    delete=lambda rt, address, ref: _change(rt, "deleteMessage", address, ref),
    close_ask=lambda rt, address, ref: _change(rt, "editMessageReplyMarkup", address, ref),
    typing=typing,
)

"""Act on one thing that an owner sent. Its effect and the note that it was seen are one transaction."""

import time
from collections import Counter
from collections.abc import Callable

from conway.context import Runtime
from conway.errors import ConwayError, Refused, Unavailable
from conway.integrations import chat, inbox, incoming
from conway.integrations.markup import Span
from conway.integrations.telegram import bot, commands, send, updates
from conway.integrations.telegram.commands import Answer
from conway.integrations.telegram.updates import Incoming, Json
from conway.journal import outbox
from conway.journal.chats import Chat
from conway.owner import conversations

SOURCE = "telegram"
DOWNLOAD_TRIES = 3
TOO_SOON = "That had only just appeared or moved, so nothing was done. Read it, and press again."

_failed_downloads: Counter[str] = Counter()
_last_press: dict[tuple[Runtime, int], tuple[float, int]] = {}  # in each chat: when, and on which message


def key(rt: Runtime, message: Json, press: Json | None = None) -> str:
    """Return a key for deduplication. The update's id will not do: it starts again after a quiet week."""
    return f"{bot.chat_key(rt, message['chat']['id'])}/" + (
        f"press {press['id']}" if press else f"{message['message_id']}"
    )


def receive(rt: Runtime, heard: Incoming) -> None:
    """Act on one message or button press.

    Raises Transient to get the same thing again later. Nothing else may hold up the messages behind it.
    """
    keys = [key(rt, message, heard.press) for message in heard.messages]
    if heard.press and (alert := _alert(rt, heard, heard.press.get("data", ""))):
        inbox.mark(rt, SOURCE, *keys)
        send.attempt(rt, "answerCallbackQuery", callback_query_id=heard.press["id"], text=alert, show_alert=True)
        return
    try:
        act = _prepare(rt, heard, keys[0])
        with rt.journal.write(durable=True):
            newest = outbox.newest(rt.journal)
            answer = act()
            is_order = heard.press or heard.command
            if is_order and not rt.node.held() and send.will_hear(rt, heard.address, outbox.after(rt.journal, newest)):
                answer = Answer()  # the task has ended, and its report says so
            if heard.press or not answer.then:
                inbox.mark(rt, SOURCE, *keys)
    except Unavailable:
        raise
    except Exception as error:
        answer = Answer(incoming.explain(error))
        inbox.mark(rt, SOURCE, *keys)
    if heard.press:
        send.attempt(rt, "answerCallbackQuery", callback_query_id=heard.press["id"])
        send.attempt(rt, "editMessageReplyMarkup", chat_id=heard.chat_id, message_id=heard.message_id)
        _last_press[rt, heard.chat_id] = time.time(), heard.message_id
    if answer.then:
        try:
            answer = Answer(answer.then())
        except Exception as error:
            answer = Answer(incoming.explain(error))
        inbox.mark(rt, SOURCE, *keys)  # only now, so that an undo which a crash cuts short is taken up again
    tell(rt, heard, answer)


def tell(rt: Runtime, heard: Incoming, answer: Answer) -> None:
    """Answer at once if possible, since the outbox may be stuck just when a command matters most."""
    try:
        for part in send.divide([Span(rt.mask(answer.text))]):
            send.say(rt, heard.address, part, heard.message_id, answer.buttons)
    except (Unavailable, Refused, ConwayError):
        text = "I could not ask you to confirm. Send the command again." if answer.buttons else answer.text
        outbox.post(rt.journal, text, channel=SOURCE, address=heard.address)


def _alert(rt: Runtime, heard: Incoming, data: str) -> str | None:
    """Return what to show for a press that changes nothing."""
    last_press_at, last_pressed = _last_press.get((rt, heard.chat_id), (0, 0))
    moved_at = last_press_at if last_pressed != heard.message_id else 0
    return chat.details(rt, data) or (TOO_SOON if commands.is_too_soon(data, heard.at, moved_at) else None)


def _prepare(rt: Runtime, heard: Incoming, first_key: str) -> Callable[[], Answer]:
    """Do the slow part, and return what is left for the transaction."""
    if press := heard.press:
        return lambda: commands.press(rt, press.get("data", ""))
    where, target = Chat(SOURCE, heard.address), heard.messages[0].get("reply_to_message")
    if target and "forum_topic_created" in target:  # every message in a topic counts as a reply to its start
        target = None
    replied = send.task_of(rt, heard.chat_id, target["message_id"]) if target else None
    if command := heard.command:
        if command == ("undo", "") and target and not replied:  # it would otherwise mean the last turn
            raise Refused("I cannot tell which task that message is about. Send /undo 12; /tasks lists them.")
        return lambda: commands.run(rt, *command, where, replied)

    quoted = [target] if target and not replied else []
    if updates.files(heard.messages + quoted) or any("voice" in message for message in heard.messages + quoted):
        send.typing(rt, heard.address)
    files = [
        inbox.Attachment(name, _download(rt, file, first_key)) for name, file in updates.files(heard.messages + quoted)
    ]
    messages = [_transcribed(rt, message, first_key) for message in heard.messages]
    own, foreign = updates.words(messages)
    for message in quoted:
        foreign = inbox.quote("\n".join(updates.words([_transcribed(rt, message, first_key)])).strip())
    said = incoming.compose(rt, first_key, own, foreign, files, bool(replied))

    def take() -> Answer:
        taken = conversations.take(rt, where, said, replied)
        for message in messages:
            send.link(rt, heard.chat_id, message["message_id"], taken.task, from_owner=True)
        return Answer(incoming.show_transcripts([each["text"] for each in messages if "voice" in each], taken.remark))

    return take


def _transcribed(rt: Runtime, message: Json, first_key: str) -> Json:
    if not (voice := message.get("voice")):
        return message
    heard = incoming.transcript(rt, _download(rt, voice, first_key), voice.get("mime_type", "audio/ogg"))
    return message | {"text": f"{heard}\n{message.get('caption', '')}".strip()}


def _download(rt: Runtime, file: Json, first_key: str) -> bytes:
    try:
        return bot.download(rt, file)
    except Unavailable as error:
        _failed_downloads[first_key] += 1
        if _failed_downloads[first_key] < DOWNLOAD_TRIES:
            raise
        raise Refused(f"I could not fetch the file, and have started nothing. Send it again. ({error})") from None

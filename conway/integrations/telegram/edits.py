"""An owner's edit to a message that Conway has taken. It corrects work under way, and never starts any."""

from conway.context import Runtime
from conway.core.states import AT_WORK
from conway.errors import Refused
from conway.integrations import inbox
from conway.integrations.telegram import send, updates
from conway.integrations.telegram.commands import Answer
from conway.integrations.telegram.receive import SOURCE, key, tell
from conway.integrations.telegram.updates import Incoming, Json
from conway.journal import tasks
from conway.journal.chats import Chat
from conway.owner import conversations

TOO_LATE = "I had already dealt with that message, and have not acted on your edit. To change anything, write again."


def take(rt: Runtime, message: Json) -> None:
    heard, journal = Incoming(message["chat"]["id"], [message]), rt.journal
    text, edit_key = updates.words([message])[0], f"{key(rt, message)} edited {message.get('edit_date')}"
    task = send.task_of(rt, heard.chat_id, heard.message_id)
    if not (task and text and inbox.is_new(rt, SOURCE, edit_key)):
        return
    # Telegram also reports a change that leaves the words alone, such as a reaction.
    same_words = "SELECT 1 FROM entries WHERE task_id = ?1 AND (text = ?2 OR instr(text, ?2 || char(10)) = 1)"
    if journal.value(same_words, task.id, text):
        return
    remark = TOO_LATE
    with journal.write(durable=True):
        if tasks.active(journal, task).state in AT_WORK:
            said = conversations.Said(f"{text}\n\n(That is an earlier message of mine, corrected.)")
            try:
                remark = conversations.take(rt, Chat(SOURCE, heard.address), said, task).remark
            except Refused as error:
                remark = str(error)
        inbox.mark(rt, SOURCE, edit_key)
    tell(rt, heard, Answer(remark))

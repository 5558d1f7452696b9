"""Telegram's Bot API for one bot, with its documented limits, and the phone at the other end.

`telegram.env` points a home at it. The user acts through `write` and `press`, and sees `sent`.
Silent messages, which show progress, are kept apart in `live`, and files in `documents`.
"""

import itertools
import math
import threading
import time
from collections import defaultdict
from email import message_from_bytes, policy

from tests.support.standins.server import Response, Server

TOKEN = "4242:made-up-bot-token-0123456789"
OWNER = 1234567


class Failure(Exception):
    pass


def failure(status, description, **parameters):
    return Response({"ok": False, "error_code": status, "description": description, "parameters": parameters}, status)


def arguments_of(request):
    if not (kind := request.headers["Content-Type"]).startswith("multipart/"):
        return request.json
    form = message_from_bytes(f"Content-Type: {kind}\r\n\r\n".encode() + request.body, policy=policy.HTTP)
    return {
        part.get_param("name", header="content-disposition"): (part.get_filename(), part.get_payload(decode=True))
        if part.get_filename()
        else int(part.get_payload())
        for part in form.iter_parts()
    }


class Telegram(Server):
    def __init__(self):
        super().__init__()
        self.env = {"TELEGRAM_BOT_TOKEN": TOKEN, "CONWAY_TELEGRAM__URL": self.url, "CONWAY_TELEGRAM__OWNERS": OWNER}
        self.env = {name: str(value) for name, value in self.env.items()}
        self.pending = []  # updates that no offset has acknowledged
        self.sent = []  # the bot's messages
        self.live = {}  # the text of each silent message that is not deleted, by its id
        self.documents, self.photos = [], []
        self.files = {}
        self.faults = defaultdict(list)  # by method: Responses, or functions of the arguments; None lets one through
        self.started = {OWNER}  # a bot may write only to those who have pressed Start
        self.burst = 20  # on top of one message a second in a chat
        self.update_ids = itertools.count(500)
        self.polling = None
        self._ids = itertools.count(1)
        self._allowance = {}
        self._changed = threading.Condition()

    def __exit__(self, *error):
        self.rival()
        super().__exit__(*error)

    def write(self, text=None, user=OWNER, reply_to=None, **fields):
        self.started.add(user)
        message = self._message(user, user) | ({"text": text} if text else {}) | fields
        self._deliver(message=message | ({"reply_to_message": reply_to} if reply_to else {}))
        return message

    def edit(self, message, text):
        self._deliver(edited_message=message | {"text": text, "edit_date": next(self._ids)})

    def file(self, data, **fields):
        self.files[name := f"file{len(self.files)}"] = data
        return {"file_id": name, "file_size": len(data), "width": len(data)} | fields

    def press(self, message, label, user=OWNER):
        data = self.buttons(message)[label]
        self._deliver(
            callback_query={"id": str(next(self._ids)), "from": {"id": user}, "message": message, "data": data}
        )

    def read_and_press(self, message, label):
        """As a person would. Conway ignores a press on what nobody has had time to see."""
        time.sleep(1)
        self.press(message, label)

    def buttons(self, message):
        rows = message.get("reply_markup", {}).get("inline_keyboard", [])
        return {button["text"]: button["callback_data"] for row in rows for button in row}

    def saying(self, text):
        """The bot's last message with this text in it."""
        return next((message for message in reversed(self.sent) if text in message["text"]), None)

    def rival(self):
        """Another poller ends the waiting one with 409."""
        with self._changed:
            self.polling = None
            self._changed.notify_all()

    def handle(self, request):
        if request.path.startswith(f"/file/bot{TOKEN}/"):
            return Response(self.files[request.path.rpartition("/")[2]])
        if not request.path.startswith(f"/bot{TOKEN}/"):
            return failure(401, "Unauthorized")
        method, arguments = request.path.rpartition("/")[2], arguments_of(request)
        fault = self.faults[method].pop(0) if self.faults[method] else None
        if fault := fault(arguments) if callable(fault) else fault:
            return fault
        if not hasattr(self, f"api_{method}"):
            return failure(404, "Not Found")
        try:
            with self._changed:
                return Response({"ok": True, "result": getattr(self, f"api_{method}")(**arguments)})
        except Failure as error:
            return error.args[0]

    def api_getUpdates(self, offset=0, timeout=0, allowed_updates=()):
        self.rival()
        self.polling = mine = object()
        self.pending = [update for update in self.pending if update["update_id"] >= offset]
        self._changed.wait_for(lambda: self.pending or self.polling is not mine, min(timeout, 50))
        if self.polling is not mine:
            raise Failure(failure(409, "Conflict: terminated by other getUpdates request"))
        self.polling = None
        return self.pending[:100]

    def api_sendMessage(self, chat_id, text, **options):
        self.api_getChat(chat_id)
        assert "parse_mode" not in options, "markup is not modelled"
        if not text.strip() or len(text.encode("utf-16-le")) > 2 * 4096:
            raise Failure(failure(400, f"Bad Request: message is {'too long' if text.strip() else 'empty'}"))
        if any(len(data.encode()) > 64 for data in self.buttons(options).values()):
            raise Failure(failure(400, "Bad Request: BUTTON_DATA_INVALID"))
        if any(2 * (e["offset"] + e["length"]) > len(text.encode("utf-16-le")) for e in options.get("entities", [])):
            raise Failure(failure(400, "Bad Request: entity ends after the end of the text"))
        self._spend(chat_id)
        message = self._message(4242, chat_id) | {"text": text} | options
        if options.get("disable_notification"):
            self.live[message["message_id"]] = text
        else:
            self.sent.append(message)
        return message

    def api_editMessageText(self, chat_id, message_id, text, **options):
        if self.live.get(message_id, text) == text:
            raise Failure(failure(400, "Bad Request: message is not modified, or not found"))
        self._spend(chat_id)
        self.live[message_id] = text
        return True

    def api_deleteMessage(self, chat_id, message_id):
        if not self.live.pop(message_id, None):
            raise Failure(failure(400, "Bad Request: message to delete not found"))
        return True

    def api_sendDocument(self, chat_id, document, **options):
        if not document[1]:
            raise Failure(failure(400, "Bad Request: file must be non-empty"))
        self._spend(chat_id)
        self.documents.append(document)
        return self._message(4242, chat_id)

    def api_sendPhoto(self, chat_id, photo, **options):
        self._spend(chat_id)
        self.photos.append(photo)
        return self._message(4242, chat_id)

    def _spend(self, chat_id):
        now = time.monotonic()
        left, then = self._allowance.get(chat_id, (self.burst, now))
        if (left := min(self.burst, left + now - then)) < 1:
            raise Failure(failure(429, "Too Many Requests", retry_after=math.ceil(1 - left)))
        self._allowance[chat_id] = (left - 1, now)

    def api_editMessageReplyMarkup(self, chat_id, message_id):
        self.sent = [
            message | {"reply_markup": {}} if message["message_id"] == message_id else message for message in self.sent
        ]
        return True

    def api_getFile(self, file_id):
        if len(self.files[file_id]) > 20 * 1024 * 1024:
            raise Failure(failure(400, "Bad Request: file is too big"))
        return {"file_id": file_id, "file_path": f"documents/{file_id}"}

    def api_getChat(self, chat_id):
        if chat_id not in self.started:
            raise Failure(failure(400, "Bad Request: chat not found"))
        return {"id": chat_id, "type": "private"}

    def api_getMe(self):
        return {"id": 4242, "is_bot": True, "username": "conway_bot"}

    def _accept(self, **arguments):
        return True

    api_answerCallbackQuery = api_sendChatAction = api_setMyCommands = _accept

    def _message(self, user, chat):
        who, where = {"id": user, "first_name": "Someone"}, {"id": chat, "type": "private"}
        return {"message_id": next(self._ids), "date": int(time.time()), "from": who, "chat": where}

    def _deliver(self, **update):
        with self._changed:
            self.pending.append({"update_id": next(self.update_ids), **update})
            self._changed.notify_all()

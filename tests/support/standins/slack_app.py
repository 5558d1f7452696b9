"""A Slack app in Socket Mode, and the person at the other end.

The person acts through `write` and `press`, and sees `messages` and `uploads`. As Slack does, it sends an event again
to the next connection if it was not acknowledged.
"""

import itertools
import json
import threading
from contextlib import suppress
from urllib.parse import parse_qsl

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.support.standins.server import Response, Server
from tests.support.standins.slack import TOKEN

APP_TOKEN = "xapp-made-up-0123456789"
OWNER, DIRECT, ROOM = "U0OWNER001", "D0DIRECT01", "C0ROOM0001"


class SlackApp(Server):
    def __init__(self):
        super().__init__()
        self.env = {
            "SLACK_BOT_TOKEN": TOKEN, "SLACK_APP_TOKEN": APP_TOKEN,
            "CONWAY_SLACK__URL": f"{self.url}/api", "CONWAY_SLACK__OWNERS": OWNER,
        }  # fmt: skip
        self.messages = {}  # by ts
        self.whispers, self.reactions, self.uploads = [], [], []
        self.files = {}
        self.missed = []  # direct messages whose events Slack has given up on, newest first
        self.pending = {}  # envelopes that are not acknowledged
        self._ids = itertools.count(1)
        self._sockets = serve(self._talk, "127.0.0.1", 0)
        threading.Thread(target=self._sockets.serve_forever, daemon=True).start()

    def __exit__(self, *error):
        self._sockets.shutdown()
        super().__exit__(*error)

    def write(self, text, channel=DIRECT, user=OWNER, **fields):
        kind = {"type": "message", "channel_type": "im"} if channel == DIRECT else {"type": "app_mention"}
        event = kind | {"text": text, "channel": channel, "user": user, "ts": self._ts()} | fields
        self.deliver("events_api", {"type": "event_callback", "event": event})
        return event

    def file(self, name, data):
        self.files[name] = data
        return {"name": name, "size": len(data), "url_private_download": f"{self.url}/files/{name}"}

    def press(self, message, label, user=OWNER):
        action = {"value": self.buttons(message)[label], "action_ts": self._ts()}
        payload = {"user": {"id": user}, "channel": {"id": message["channel"]}, "message": message, "actions": [action]}
        self.deliver("interactive", {"type": "block_actions"} | payload)

    def buttons(self, message):
        rows = [block["elements"] for block in message.get("blocks", []) if block["type"] == "actions"]
        return {button["text"]["text"]: button["value"] for row in rows for button in row}

    def saying(self, text):
        return next((message for message in reversed([*self.messages.values()]) if text in message["text"]), None)

    def deliver(self, kind, payload):
        self.pending[name] = {"envelope_id": (name := self._ts()), "type": kind, "payload": payload}

    def _talk(self, socket):
        sent = set()
        with suppress(ConnectionClosed):
            socket.send(json.dumps({"type": "hello"}))
            while True:
                for name, envelope in [*self.pending.items()]:
                    if name not in sent:
                        sent.add(name)
                        socket.send(json.dumps(envelope))
                with suppress(TimeoutError):
                    self.pending.pop(json.loads(socket.recv(0.02))["envelope_id"])

    def handle(self, request):
        _, area, name = request.path.split("/")
        if area == "upload":
            self.files[name] = request.body
            return Response("OK")
        token = APP_TOKEN if name == "apps.connections.open" else TOKEN
        if request.headers.get("Authorization") != f"Bearer {token}":
            return Response({"ok": False, "error": "invalid_auth"})
        if area == "files":
            return Response(self.files[name])
        is_form = name in ("files.getUploadURLExternal", "conversations.history")  # they take no JSON
        body = dict(parse_qsl(request.body.decode())) if is_form else request.json
        return Response({"ok": True} | (getattr(self, name.replace(".", "_"))(body) or {}))

    def apps_connections_open(self, body):
        return {"url": f"ws://127.0.0.1:{self._sockets.socket.getsockname()[1]}/link"}

    def conversations_history(self, body):
        found = [each for each in self.missed if float(each["ts"]) > float(body["oldest"])]
        start = int(body.get("cursor", 0))
        end = start + min(int(body.get("limit", 100)), 200)  # Slack may send fewer than were asked for
        return {"messages": found[start:end], "response_metadata": {"next_cursor": str(end) if found[end:] else ""}}

    def auth_test(self, body):
        return {"team": "Example", "user": "conway"}

    def chat_postMessage(self, body):
        channel = {OWNER: DIRECT, "#research": ROOM}.get(body["channel"], body["channel"])
        self.messages[ts] = body | {"channel": channel, "ts": (ts := self._ts())}
        return {"channel": channel, "ts": ts}

    def chat_update(self, body):
        self.messages[body["ts"]] = self.messages[body["ts"]] | body

    def chat_delete(self, body):
        del self.messages[body["ts"]]

    def chat_postEphemeral(self, body):
        self.whispers.append(body["text"])

    def reactions_add(self, body):
        self.reactions.append(body["timestamp"])

    def files_getUploadURLExternal(self, body):
        return {"upload_url": f"{self.url}/upload/{body['filename']}", "file_id": body["filename"]}

    def files_completeUploadExternal(self, body):
        self.uploads += [(body["channel_id"], file["title"], self.files[file["id"]]) for file in body["files"]]

    def _ts(self):
        return f"1800000000.{next(self._ids):06}"

"""What the chats have in common in sending: the HTTP call, the wording, long texts, files and buttons."""

import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from conway import registry
from conway.context import Runtime
from conway.core import reports
from conway.core.types import Task
from conway.errors import ConwayError, Refused, Transient, Unanswered
from conway.integrations import markup
from conway.integrations.markup import Span
from conway.journal import chats, handed, outbox, tasks
from conway.journal.chats import Chat
from conway.journal.handed import HandedFile
from conway.journal.outbox import Message
from conway.owner import answers, choices
from conway.util.retry import retry_after
from conway.util.text import printable

if TYPE_CHECKING:
    import httpx

PACE = 1.0  # seconds between the parts of a message: both services ask for about one a second in a chat
MAX_REPLY = 25_000_000
MAX_UPLOAD = 50_000_000  # the most that Telegram takes from a bot
Buttons = dict[str, str]  # label: what a press sends back
Upload = Callable[[HandedFile, bytes], object]
ANSWER_BUTTON = re.compile(r"(?P<action>\S+) (?P<task>[0-9]+) (?P<seen>[0-9]+\.[0-9]+)")
DETAILS_BUTTON = re.compile(r"details ([0-9]+)")
_turns: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)  # so that two long messages do not mix


@cache
def _client() -> "httpx.Client":
    import httpx

    return httpx.Client(headers={"user-agent": "conway", "accept-encoding": "identity"})


def request(service: str, url: str, timeout: float, method: str = "POST", **options: Any) -> "httpx.Response":
    """The reply, unless the service is away. No error quotes the URL, since it holds the secret."""
    import httpx

    deadline, body = time.monotonic() + timeout, bytearray()
    try:
        with _client().stream(method, url, timeout=timeout, **options) as reply:
            for chunk in reply.iter_raw():
                body += chunk
                if len(body) > MAX_REPLY or time.monotonic() > deadline:
                    raise Unanswered(f"{service}'s reply was too long or too slow")
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError, UnicodeError):
        raise ConwayError(f"{service}'s URL or token is malformed. Set it again with `conway secret set`.") from None
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError) as error:
        raise Transient(f"Cannot reach {service} ({type(error).__name__})") from None
    except httpx.HTTPError as error:
        raise Unanswered(f"No reply from {service} ({type(error).__name__})") from None
    if reply.status_code >= 500 or reply.status_code == 408:
        kind = Transient if reply.status_code in (408, 503) else Unanswered
        raise kind(f"{service} answered HTTP {reply.status_code}", retry_after(reply.headers))
    return httpx.Response(reply.status_code, headers=reply.headers, content=bytes(body))


def fields(service: str, reply: "httpx.Response") -> dict[str, Any]:
    try:
        found = reply.json()
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise Unanswered(f"{service} answered HTTP {reply.status_code}, and not in JSON", retry_after(reply.headers))
    return found


def send_parts(
    rt: Runtime, message: Message, place: str, parts: list[list[Span]], send: Callable[[list[Span], bool], None]
) -> None:
    """Send what an earlier attempt left. `send` learns whether a part is the last."""
    done = message.progress.get("parts", 0)
    with _turns[place]:
        for number, part in enumerate(parts[done:], done + 1):
            if number > done + 1:
                _pause(rt, message)
            send(part, number == len(parts))
            if message.id:
                outbox.save_progress(rt.journal, message, {"parts": number})


def send_files(rt: Runtime, message: Message, place: str, upload: Upload, show: str | None) -> str:
    """Upload the files that go with a report, each at most once. Return what to say of any that may be missing.

    `show` is how the owner writes that command in this place, if they can.
    """
    task, notes = subject(rt, message), list[str]()
    if not task or message.kind not in ("done", *outbox.TROUBLE):
        return ""
    where = f"Get it from the page of task {task.root_id} in the dashboard, or: conway files {task.root_id}"
    again = f"{show} {task.root_id} sends it again." if show else where
    for file in handed.of_task(rt.journal, task.root_id):
        try:
            if handed.has_arrived(rt.journal, file, place) is None:
                _send_file(rt, message, place, upload, file)
        except (Refused, OSError) as error:
            why = "it is not on this machine" if isinstance(error, OSError) else error
            notes.append(f"I could not send {file.name}: {why}. {where}")
        if handed.has_arrived(rt.journal, file, place) is False:
            notes.append(f"I cannot tell whether {file.name} arrived. If it did not: {again}")
    return "\n".join(notes)


def _send_file(rt: Runtime, message: Message, place: str, upload: Upload, file: HandedFile) -> None:
    """Record the upload before it begins, so that neither a crash nor a lost response leads to a second."""
    if file.size > MAX_UPLOAD:
        raise Refused(f"it has {file.size / 1e6:.0f} MB, and the limit is {MAX_UPLOAD / 1e6:.0f}")
    data = file.path.read_bytes()
    _pause(rt, message)
    handed.set_arrived(rt.journal, file, place, False)
    try:
        rt.node.gate()
        upload(file, data)
    except Unanswered:
        return
    except (Transient, Refused, ConwayError):  # nothing was sent
        handed.set_arrived(rt.journal, file, place, None)
        raise
    handed.set_arrived(rt.journal, file, place, True)


def _pause(rt: Runtime, message: Message) -> None:
    if rt.stopping.wait(PACE):
        raise Transient("Conway is stopping")
    if message.id:  # an alarm is in no table, and passes the gate
        rt.node.gate()


def enter(rt: Runtime, where: Chat, message: Message) -> None:
    """Make a message part of the conversation in the chat that it went to."""
    if message.id:
        chats.add_message(rt.journal, chats.current(rt.journal, where), message.id)


def subject(rt: Runtime, message: Message) -> Task | None:
    return tasks.get(rt.journal, message.task_id) if message.task_id else None


def wording(rt: Runtime, message: Message, task: Task | None) -> list[Span]:
    """Return a message's text. Only a model's words are Markdown, and never a command's output.

    What the owner is asked to approve must be what they see, so there even hidden characters are spelled out.
    """
    text = rt.mask(message.body or message.text)
    if message.kind == "waiting":
        return [Span(printable(text))]
    last_tool = registry.tool(task.spec.steps[-1].tool) if task and task.is_routine else None
    by_model = task and (not task.is_routine or (last_tool and last_tool.output_from == "model"))
    return markup.parse(text) if by_model and message.kind in ("done", "review", "notify") else [Span(text)]


def is_chatter(message: Message, task: Task | None) -> bool:
    return reports.is_chatter(message.kind, bool(task and task.parent_id))


def buttons(rt: Runtime, message: Message) -> tuple[Task | None, Buttons]:
    """Return the task if the message asks something of it, and the message's buttons.

    They answer what the task asks now, so a message that has grown stale in the outbox gets none that answer.
    """
    current = choices.current_task(rt.journal, message)
    offered = choices.offered(rt.journal, current) if current else []
    if current and (pressable := [choice for choice in offered if choice.action != "reply"]):
        return current, {each.label: f"{each.action} {current.id} {current.updated_at!r}" for each in pressable}
    return None, details_button(message.task_id) if message.task_id and message.body else {}


def details_button(task_id: int) -> Buttons:
    return {"Details": f"details {task_id}"}


def details(rt: Runtime, data: str) -> str | None:
    """Return what to show for a press, if it was on Details."""
    found = DETAILS_BUTTON.fullmatch(data)
    try:
        return reports.details(tasks.get(rt.journal, int(found[1]))) if found else None
    except ConwayError as error:  # the journal was replaced
        return str(error)


def press(rt: Runtime, data: str) -> str:
    if not (found := ANSWER_BUTTON.fullmatch(data)):
        raise ConwayError("I do not know that button")
    return answers.act(rt, int(found["task"]), found["action"], seen=float(found["seen"]))


def download(service: str, url: str, timeout: float, size: int | None, hint: str = "", **options: Any) -> bytes:
    """Download a file. If it is not of the size that the chat stated, it counts only once it has come twice alike."""

    def fetch() -> bytes:
        reply = request(service, url, timeout * 4, "GET", **options)
        if reply.status_code != 200:
            raise Transient(f"{service} answered HTTP {reply.status_code} for a file{hint}")
        return reply.content

    data = fetch()
    if size and len(data) != size and (again := fetch()) != data:
        if len(again) != size:
            raise Transient("The file arrived damaged")
        return again
    return data

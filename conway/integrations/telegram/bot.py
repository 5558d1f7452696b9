"""The Bot API."""

from typing import Any

from conway.context import Runtime
from conway.errors import ConwayError, Refused, Transient
from conway.integrations import chat
from conway.integrations.telegram.settings import Telegram
from conway.util.retry import retry_after
from conway.util.text import one_line

TOKEN = "TELEGRAM_BOT_TOKEN"
MAX_FILE = 20 * 1024 * 1024  # the most that Telegram lets a bot download


class Conflict(Transient):
    """Something else polls with this bot's token."""


def is_set_up(rt: Runtime) -> bool:
    return bool(rt.secrets.get(TOKEN) and rt.settings.of(Telegram).owners)


def chat_key(rt: Runtime, chat_id: int) -> str:
    """Return the key of a chat with this bot.

    Message ids start again with a new bot, so a chat is known by both parties.
    """
    return f"{_token(rt).partition(':')[0]}/{chat_id}"


def call(rt: Runtime, method: str, files: dict[str, tuple[str, bytes, str]] | None = None, /, **arguments: Any) -> Any:
    settings = rt.settings.of(Telegram)
    timeout = settings.timeout * (10 if files else 1) + arguments.get("timeout", 0)
    body = {name: value for name, value in arguments.items() if value is not None}
    content: dict[str, Any] = {"data": body, "files": files} if files else {"json": body}
    reply = chat.request("Telegram", f"{settings.url}/bot{_token(rt)}/{method}", timeout, **content)
    found = chat.fields("Telegram", reply)
    if found.get("ok") is True:
        return found.get("result")
    status, why = reply.status_code, one_line(rt.mask(str(found.get("description"))), 200)
    if status == 429:
        wait = found.get("parameters", {}).get("retry_after") or retry_after(reply.headers)
        raise Transient(f"Telegram: {why}", wait)
    if status == 409 and "webhook" in why.lower():
        raise ConwayError("This Telegram bot has a webhook, so Conway cannot poll it. Give Conway a bot of its own.")
    if status == 409:
        raise Conflict("Another program polls Telegram with this bot's token")
    if status in (401, 404):
        raise ConwayError(f"Telegram does not accept {TOKEN}. Replace it: `conway secret set {TOKEN}`.")
    if status == 403 or "chat not found" in why:
        raise ConwayError(f"The bot may not write to {body.get('chat_id')} ({why}). Open its chat and press Start.")
    raise Refused(f"Telegram: {why}")


def download(rt: Runtime, file: dict[str, Any]) -> bytes:
    if file.get("file_size", 0) > MAX_FILE:
        raise Refused(f"{file.get('file_name', 'The file')} is larger than the 20 MB that a bot may download")
    settings, path = rt.settings.of(Telegram), call(rt, "getFile", file_id=file["file_id"])["file_path"]
    url = f"{settings.url}/file/bot{_token(rt)}/{path}"
    return chat.download("Telegram", url, settings.timeout, file.get("file_size"))


def check(rt: Runtime) -> str:
    """Try the token and each owner's chat, sending nothing, and name the bot. Raises ConwayError or Transient."""
    try:
        name = f"@{call(rt, 'getMe')['username']}"
        if not rt.settings.of(Telegram).owners:
            raise ConwayError(f"telegram.owners is empty. Write to {name}, and `conway telegram id` shows your id.")
        for owner in rt.settings.of(Telegram).owners:
            call(rt, "getChat", chat_id=owner)
    except Refused as error:
        raise ConwayError(str(error)) from None
    return name


def writers(rt: Runtime) -> dict[int, str]:
    """The id and name of each user whose private message waits for the bot. It acknowledges none."""
    messages = [update["message"] for update in call(rt, "getUpdates") if "message" in update]
    users = [message["from"] for message in messages if message["chat"]["type"] == "private"]
    return {user["id"]: f"{user.get('first_name', '')} @{user.get('username', '')}".strip(" @") for user in users}


def _token(rt: Runtime) -> str:
    if not (token := rt.secrets.get(TOKEN)):
        raise ConwayError(f"Telegram needs a bot's token from @BotFather: `conway secret set {TOKEN}`")
    return token

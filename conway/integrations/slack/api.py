"""Slack's Web API and incoming webhooks."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from conway.context import Runtime
from conway.errors import ConwayError, Refused, Transient, Unanswered, Unavailable
from conway.integrations import chat
from conway.integrations.slack.settings import Slack
from conway.util.retry import retry_after
from conway.util.text import one_line

WEBHOOK, TOKEN, APP_TOKEN = "SLACK_WEBHOOK_URL", "SLACK_BOT_TOKEN", "SLACK_APP_TOKEN"
MAX_FILE = 20 * 1024 * 1024
BAD_KEY = {
    "invalid_auth", "not_authed", "account_inactive", "token_revoked", "token_expired", "missing_scope",
    "not_allowed_token_type", "invalid_token", "no_service", "no_service_id", "no_team", "team_disabled",
}  # fmt: skip
BUSY = {"ratelimited", "rate_limited", "service_unavailable"}
BROKEN = {"internal_error", "fatal_error"}


def hook(rt: Runtime, secret: str, body: dict[str, Any], expected: tuple[str, ...] = ()) -> None:
    if not (url := rt.secrets.get(secret)):
        raise ConwayError(f"Slack needs `conway secret set {secret}`, or a bot token and slack.channel")
    reply = chat.request("Slack", url, rt.settings.of(Slack).timeout, json=body)
    if reply.status_code != 200 and reply.text not in expected:
        error = "ratelimited" if reply.status_code == 429 else reply.text or f"HTTP {reply.status_code}"
        raise _failure(error, secret, retry_after(reply.headers))


def call(rt: Runtime, method: str, body: dict[str, Any], token: str = TOKEN, as_form: bool = False) -> dict[str, Any]:
    settings = rt.settings.of(Slack)
    given = {name: value for name, value in body.items() if value is not None}
    content: dict[str, Any] = {"data": given} if as_form else {"json": given}
    headers = _bearer(rt, token) | ({} if as_form else {"content-type": "application/json; charset=utf-8"})
    reply = chat.request("Slack", f"{settings.url}/{method}", settings.timeout, headers=headers, **content)
    found = {"error": "ratelimited"} if reply.status_code == 429 else chat.fields("Slack", reply)
    if reply.status_code != 200 or found.get("ok") is not True:
        raise _failure(str(found.get("error")), token, retry_after(reply.headers))
    return found


def attempt(rt: Runtime, method: str, body: dict[str, Any]) -> None:
    """Make a call that is only a courtesy, so that its failure costs nothing."""
    with suppress(Unavailable, Refused, ConwayError):
        call(rt, method, body)


def history(rt: Runtime, channel_id: str, since: str) -> list[dict[str, Any]]:
    """Return all of a conversation's messages after a time, oldest first."""
    messages, query = [], {"channel": channel_id, "oldest": since, "limit": 999}
    while True:
        page = call(rt, "conversations.history", query, as_form=True)
        messages += page["messages"]
        if not (cursor := page.get("response_metadata", {}).get("next_cursor")):
            return sorted(messages, key=lambda message: float(message["ts"]))
        query["cursor"] = cursor


def upload(rt: Runtime, name: str, data: bytes, channel_id: str, thread: str | None) -> None:
    try:
        slot = call(rt, "files.getUploadURLExternal", {"filename": name, "length": len(data)}, as_form=True)
        reply = chat.request("Slack", slot["upload_url"], rt.settings.of(Slack).timeout * 10, content=data)
    except ConwayError as error:  # a missing scope must not hold up the messages behind the file
        raise Refused(f"{error} Files need the scope files:write") from None
    except Unanswered as error:  # nobody sees the file before the last call
        raise Transient(str(error), error.retry_after) from None
    if reply.status_code != 200:
        raise Refused(f"Slack answered HTTP {reply.status_code}")
    files = [{"id": slot["file_id"], "title": name}]
    call(rt, "files.completeUploadExternal", {"files": files, "channel_id": channel_id, "thread_ts": thread})


def download(rt: Runtime, file: dict[str, Any]) -> bytes:
    """Fetch a file that Slack holds. One that is kept elsewhere has that place's URL, which must not get the token."""
    settings, name = rt.settings.of(Slack), file.get("name", "The file")
    url = file.get("url_private_download") or file.get("url_private") or ""
    parts, own = urlsplit(url), urlsplit(settings.url)
    if parts[:2] != own[:2] and not (parts.scheme == "https" and parts.netloc.endswith(".slack.com")):
        raise Refused(f"{name} is not kept by Slack. Upload the file itself.")
    if file.get("size", 0) > MAX_FILE:
        raise Refused(f"{name} is larger than the limit of 20 MB")
    hint = ". Files need the scope files:read"
    return chat.download("Slack", url, settings.timeout, file.get("size"), hint, headers=_bearer(rt, TOKEN))


def _bearer(rt: Runtime, token: str) -> dict[str, str]:
    return {"authorization": f"Bearer {rt.secrets.get(token)}"}


def _failure(error: str, secret: str, wait: float | None) -> Exception:
    if error in BUSY | BROKEN:
        return (Transient if error in BUSY else Unanswered)(f"Slack answered {error}", wait)
    if error in BAD_KEY:
        return ConwayError(f"Slack does not accept {secret} ({error}). Replace it: `conway secret set {secret}`.")
    hint = " (invite the bot to the channel)" if error == "not_in_channel" else ""
    return Refused(one_line(error, 200) + hint)

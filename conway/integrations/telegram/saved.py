"""Saved Messages as a source. No bot can read them, so Telethon logs in as the owner."""

import re
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from conway.context import Runtime
from conway.core.types import Lane
from conway.errors import ConwayError, Refused, Transient
from conway.integrations import inbox
from conway.integrations.telegram.bot import MAX_FILE
from conway.integrations.telegram.settings import Telegram
from conway.interfaces import Source
from conway.journal import outbox
from conway.journal.tasks import Origin

T = TypeVar("T")
SOURCE = "saved"
API_ID, API_HASH, SESSION = "TELEGRAM_API_ID", "TELEGRAM_API_HASH", "TELEGRAM_SESSION_KEY"
LOG_IN = "Telegram no longer accepts the login for Saved Messages. Run `conway telegram login`."
BATCH = 100


def instruction(note: Any, tag: str) -> str | None:
    """The words of a note that the owner wrote and tagged, without the tag."""
    if getattr(note, "fwd_from", None) or getattr(note, "via_bot_id", None):
        return None
    text, tags = re.subn(rf"(?<!\S){re.escape(tag)}(?!\w|-\w)[:,]? *", "", note.message or "", flags=re.I)
    return (text.strip() or None) if tags else None


def poll(rt: Runtime) -> None:
    rt.node.gate()  # Telegram revokes a login that two machines use at once
    _connected(rt, lambda client: _read(rt, client))


def check(rt: Runtime) -> str:
    """Try the login, and name its account. Raises ConwayError or Transient."""

    async def name(client: Any) -> str:
        return str((await client.get_me()).first_name)

    return _connected(rt, name)


def login(rt: Runtime, api_id: str, api_hash: str, ask: Callable[[str, bool], str]) -> str:
    """Log in, and return the session. `ask` gets a question, and whether its answer is secret."""

    async def start(client: Any) -> str:
        await client.start(
            phone=lambda: ask("Your phone number, with its country code", False),
            code_callback=lambda: ask("The code that Telegram sent you", False),
            password=lambda: ask("Your two-step password", True),
        )
        await _start_from_now(rt, client, (await client.get_me()).id)
        return str(client.session.save())

    try:
        return _run(make_client(api_id, api_hash, None), start, None)
    except (Transient, RuntimeError) as error:  # Telethon's word for three wrong codes
        raise ConwayError(f"The login failed: {error}") from None


def make_client(api_id: str, api_hash: str, session: str | None) -> Callable[[], Any]:
    """Return a function that makes a client, since a client belongs to the event loop in which it is made."""
    try:
        from telethon import TelegramClient
        from telethon.sessions import StringSession
    except ImportError:
        raise ConwayError("Saved Messages need Telethon. Install Conway with its `telethon` extra.") from None
    if not (api_id.isdecimal() and api_hash):
        raise ConwayError(f"{API_ID} is a number and {API_HASH} a text, both from my.telegram.org")
    try:
        stored = StringSession(session)
    except Exception:
        raise ConwayError(f"{SESSION} is damaged. Run `conway telegram login`.") from None
    return lambda: TelegramClient(
        stored, int(api_id), api_hash, receive_updates=False, connection_retries=1, flood_sleep_threshold=0
    )


def _connected(rt: Runtime, work: Callable[[Any], Awaitable[T]]) -> T:
    async def as_owner(client: Any) -> T:
        await client.connect()
        if await client.get_me() is None:
            raise ConwayError(LOG_IN)
        return await work(client)

    api_id, api_hash, session = (rt.secrets.get(name) or "" for name in (API_ID, API_HASH, SESSION))
    return _run(make_client(api_id, api_hash, session), as_owner, rt.settings.of(Telegram).timeout * 4)


def _run(make: Callable[[], Any], work: Callable[[Any], Awaitable[T]], timeout: float | None) -> T:
    import asyncio

    from telethon import errors

    async def main() -> T:
        client = make()
        try:
            return await asyncio.wait_for(work(client), timeout)
        finally:
            await asyncio.wait_for(client.disconnect(), 10)

    try:
        return asyncio.run(main())
    except (errors.UnauthorizedError, errors.AuthKeyError, errors.AuthKeyNotFound):
        raise ConwayError(LOG_IN) from None
    except (errors.RPCError, OSError, EOFError) as error:
        raise Transient(f"Telegram: {str(error) or type(error).__name__}", getattr(error, "seconds", None)) from None


async def _start_from_now(rt: Runtime, client: Any, me: int) -> None:
    """Skip the existing messages, so that years of old notes do not become tasks."""
    newest = await client.get_messages("me", limit=1)
    rt.journal.put(f"{SOURCE}:{me}", newest[0].id if newest else 0)


async def _read(rt: Runtime, client: Any) -> None:
    me = (await client.get_me(input_peer=True)).user_id
    if (last := rt.journal.get(f"{SOURCE}:{me}")) is None:
        return await _start_from_now(rt, client, me)
    notes = await client.get_messages("me", limit=BATCH, min_id=last, reverse=True)
    for note in notes:
        if text := instruction(note, rt.settings.of(Telegram).saved_tag):
            album = [other for other in notes if note.grouped_id and other.grouped_id == note.grouped_id]
            key = f"{me}/{note.id}"
            try:
                files = [await _file(client, each) for each in album or [note] if _has_file(each)]
                inbox.prepare(rt, text, files, Origin(SOURCE, key, Lane.INBOX, outbox.OWNER))()
            except Refused as error:
                outbox.post(rt.journal, f"A saved note was not taken: {error}\n\n{text}", key=f"{SOURCE}:{key}")
        rt.journal.put(f"{SOURCE}:{me}", note.id)
    return None


def _has_file(note: Any) -> bool:
    return bool(note.file and not note.web_preview)


async def _file(client: Any, note: Any) -> inbox.Attachment:
    name = note.file.name or f"file{note.file.ext or ''}"
    if (note.file.size or 0) > MAX_FILE:
        raise Refused(f"{name} is larger than the limit of 20 MB")
    return inbox.Attachment(name, await client.download_media(note, bytes))


SAVED = Source(
    SOURCE, lambda rt: rt.settings.of(Telegram).saved_every if rt.secrets.get(SESSION) else None, poll, has_key=True
)

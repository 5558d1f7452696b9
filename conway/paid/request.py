"""What a buyer sends, and how it is refused."""

import base64
import hashlib
import math
from dataclasses import dataclass, field

from pydantic import ValidationError

from conway.settings.strict import Strict, explain
from conway.util.text import one_line


class Declined(Exception):
    """The answer to a request that is not served. With 401 or 402 it also gets a fresh offer."""

    def __init__(self, status: int, reason: str, retry_after: float | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.headers = {} if retry_after is None else {"Retry-After": str(max(1, math.ceil(retry_after)))}


def busy() -> Declined:
    return Declined(503, "Too busy. Send the same request again, with the same payment if it had one.", 5)


class Body(Strict):
    query: str


@dataclass(frozen=True)
class Ask:
    query: str
    body: bytes = field(repr=False)
    client: str | None  # the address that the tunnel saw

    @property
    def question(self) -> str:
        """The query's hash, which is all that the journal keeps of it."""
        return digest(self.query.encode())


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def unbase64(text: str) -> bytes:
    """Decode base64 in either alphabet, padded or not, or raise ValueError."""
    text = text.strip().rstrip("=")
    return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)


def body_limit(max_query_bytes: int) -> int:
    return 6 * max_query_bytes + 1024  # JSON may spend six bytes on one


def read_query(body: bytes, max_bytes: int) -> str:
    try:
        query = Body.model_validate_json(body.removeprefix(b"\xef\xbb\xbf")).query
    except ValidationError as error:
        raise Declined(400, f'Send {{"query": "…"}}. {one_line(explain(error, Body), 200)}') from None
    if not query.strip():
        raise Declined(400, "The query is empty")
    if len(query.encode()) > max_bytes:
        raise Declined(413, f"The query is longer than the limit of {max_bytes:,} bytes")
    return query

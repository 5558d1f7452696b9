"""JSON over HTTP, whole or as server-sent events, as the providers' APIs have it."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import httpx2

from conway.errors import ConwayError
from conway.models.types import Endpoint, network_failure

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
STREAM_ALLOWANCE = 4  # times models.timeout, since the longest reply of a slow model takes more than its default
KEEP_OPEN = 60.0  # seconds, so that the call after a slow command needs no new handshake

# Makes the exception for an error object, its status and its headers.
Failure = Callable[[Endpoint, Any, int, Any], Exception]


def client(endpoint: Endpoint, headers: dict[str, str]) -> httpx2.Client:
    try:
        return httpx2.Client(
            base_url=endpoint.url or "",
            headers=headers,
            timeout=httpx2.Timeout(endpoint.timeout, connect=10),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=KEEP_OPEN),
            trust_env=str(endpoint.url).startswith("https:"),  # a proxy could read a plain request to a local server
        )
    except (ImportError, OSError, ValueError) as error:  # a SOCKS proxy, a missing SSL_CERT_FILE, an odd header
        raise ConwayError(f"Cannot set up a connection to {endpoint.provider.title}: {error}") from None


@contextmanager
def post(
    client: httpx2.Client, endpoint: Endpoint, path: str, failure: Failure, **content: Any
) -> Iterator[Iterator[Any]]:
    """Yield the events of a streamed reply, or a whole reply as the only one.

    A reply that its reader cannot make sense of counts as lost.
    """
    try:
        with client.stream("POST", _url(client, path), **content) as response:
            if not response.is_success:
                raise failure(endpoint, _error_in(response.read()), response.status_code, response.headers)
            is_stream = "event-stream" in response.headers.get("content-type", "")
            allowed = endpoint.timeout * (STREAM_ALLOWANCE if is_stream else 1)
            chunks = _until(time.monotonic() + allowed, response.iter_bytes())
            yield _events(chunks) if is_stream else iter([json.loads(b"".join(chunks))])
    except (httpx2.HTTPError, *MALFORMED) as error:
        raise network_failure(endpoint.provider.title, error) from None


@lru_cache(maxsize=32)
def _url(client: httpx2.Client, path: str) -> httpx2.URL:
    """Return a path's whole address, which the client would parse anew for each call."""
    return client.build_request("POST", path).url


def as_json(body: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a request. The client's own encoder would refuse half of a surrogate pair."""
    return {"content": json.dumps(body, separators=(",", ":")), "headers": {"Content-Type": "application/json"}}


def _until(deadline: float, chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        if time.monotonic() > deadline:
            raise httpx2.ReadTimeout("The reply took longer than models.timeout allows")
        yield chunk


def _events(chunks: Iterable[bytes]) -> Iterator[Any]:
    """Lines are split as bytes, since text would also be split at a U+2028 inside a string."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (data := line[5:].strip()) not in (b"", b"[DONE]"):
                yield json.loads(data)


def _error_in(body: bytes) -> Any:
    try:
        found = json.loads(body)
        return found.get("error") or found
    except MALFORMED:
        return body[:2000].decode(errors="replace")

"""One HTTP exchange, to addresses that were judged, within limits of size and time."""

import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import httpx

from conway.errors import Refused, Unanswered
from conway.execution import addresses
from conway.settings.core import Http

MAX_REDIRECTS = 10
READS = ("GET", "HEAD")


class Unreachable(Refused):
    """No connection was made, so nothing was sent."""


@dataclass(frozen=True)
class HttpResponse:
    status: int
    headers: httpx.Headers
    body: bytes
    encoding: str
    cut: str | None  # why the body is incomplete
    redirected_to: httpx.URL | None = None
    private_url: httpx.URL | None = None  # the URL that answered, if its address is not public

    @property
    def text(self) -> str:
        return self.body.decode(self.encoding, "replace")


def fetch(
    request: httpx.Request,
    limits: Http,
    trusted: Callable[[httpx.URL], bool],
    vet: Callable[[httpx.URL], None],
) -> HttpResponse:
    """Make an HTTP request to a public address.

    Only reads follow redirects. `trusted` hosts may be private; `vet` may refuse a redirect.
    """
    deadline = time.monotonic() + limits.timeout
    for redirects in range(MAX_REDIRECTS + 1):
        found = addresses.resolve(request.url)
        is_private = not all(map(addresses.is_public, found))
        if is_private and not trusted(request.url):
            raise Refused(f"{request.url.host} is a private address, and is not in http.allow")
        page = _exchange(request, found, deadline, int(limits.max_mb * 1e6))
        if is_private:
            page = replace(page, private_url=request.url)
        if redirects:
            page = replace(page, redirected_to=request.url)
        if request.method not in READS or page.status not in (301, 302, 303, 307, 308):
            return page
        try:
            target = addresses.parse(str(request.url.join(page.headers["location"])))
        except (KeyError, ValueError, httpx.InvalidURL):
            return page
        vet(target)
        # No other header goes along, so no credential does.
        request = httpx.Request(request.method, target, headers={"accept": request.headers.get("accept", "*/*")})
    raise Refused(f"More than {MAX_REDIRECTS} redirects")


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _exchange(request: httpx.Request, found: list[str], deadline: float, limit: int) -> HttpResponse:
    """Connect to the very addresses that were judged, so that a second lookup cannot swap them."""
    sockets: list[socket.socket] = []

    def trace(event: str, info: dict[str, Any]) -> None:
        if event == "connection.connect_tcp.complete":
            sockets.append(info["return_value"].get_extra_info("socket").dup())

    def hang_up() -> None:  # httpx times each read, not the whole, so a server could drip for ever
        for connection in sockets:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    left = max(deadline - time.monotonic(), 0.01)
    extensions = {
        "sni_hostname": request.url.raw_host.decode(),
        "timeout": httpx.Timeout(left, connect=min(left / len(found[:4]), 10)).as_dict(),
        "trace": trace,
    }
    headers = httpx.Headers({"user-agent": "conway"})
    headers.update(request.headers)
    headers["accept-encoding"] = "identity"
    timer = threading.Timer(left, hang_up)
    timer.daemon = True
    timer.start()
    try:
        with httpx.Client(verify=_tls(), trust_env=False) as client:
            for address in found[:4]:
                url = request.url.copy_with(host=address)
                pinned = httpx.Request(
                    request.method, url, headers=headers, content=request.content, extensions=extensions
                )
                try:
                    return _receive(client.send(pinned, stream=True), limit, deadline)
                except (httpx.ConnectError, httpx.ConnectTimeout, httpx.LocalProtocolError) as error:
                    failure = error
                except httpx.HTTPError as error:
                    raise Unanswered(f"No reply from {request.url.host}: {type(error).__name__} {error}") from None
        raise Unreachable(f"Nothing was sent to {request.url.host}: {failure}")
    finally:
        timer.cancel()
        for connection in sockets:
            connection.close()


def _receive(response: httpx.Response, limit: int, deadline: float) -> HttpResponse:
    body, cut = bytearray(), None
    try:
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > limit:
                cut = f"it is larger than the limit of {limit / 1e6:g} MB"
                break
    except httpx.HTTPError as error:
        cut = f"it broke off: {type(error).__name__}"
    finally:
        response.close()
    if time.monotonic() >= deadline:
        cut = "it took longer than http.timeout"
    return HttpResponse(response.status_code, response.headers, bytes(body[:limit]), response.encoding or "utf-8", cut)

"""One connection from the sandbox. Each request on it is read whole, judged, and then made anew."""

import base64
import hmac
import selectors
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler
from typing import Any

import httpx

from conway.errors import Refused
from conway.execution import addresses
from conway.execution.proxy import certificates, downloads
from conway.execution.proxy.policy import Policy

HOP_HEADERS = frozenset({
    "host", "connection", "keep-alive", "proxy-connection", "proxy-authorization", "transfer-encoding", "upgrade",
    "content-length", "expect", "alt-svc",
})  # fmt: skip
MAX_BODY = 50_000_000
MAX_REDIRECTS = 5
TIMEOUT = 180


@cache
def _trust() -> ssl.SSLContext:
    return httpx.create_ssl_context() if ssl.get_default_verify_paths().cafile is None else ssl.create_default_context()


class Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, client: socket.socket, policy: Policy, refusals: list[str], token: str) -> None:
        self.policy, self.refusals, self.token = policy, refusals, token
        self.origin = ""  # of the HTTPS connection that was opened
        self.transports: dict[str, httpx.HTTPTransport] = {}  # by host, since each connection is verified for one
        try:
            super().__init__(client, ("", 0), None)  # type: ignore[arg-type]
        finally:
            self.request.close()
            for transport in self.transports.values():
                transport.close()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_CONNECT(self) -> None:
        with self._explaining():
            if self.origin:
                raise Refused("a tunnel inside a tunnel")
            self.policy.admit(url := addresses.parse(f"https://{self.path}"))
            self._require_token()
            found = self.policy.addresses(url)
            # A tunnel to one host of a content network could reach all its others.
            if self.policy.network is True and not any(
                start.startswith(f"{url}/") for start in self.policy.indexes.logins
            ):
                self._tunnel(found, addresses.port(url))
                return
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            self.finish()
            self.request = certificates.posing_as(url.raw_host.decode()).wrap_socket(self.request, server_side=True)
            self.setup()
            self.origin, self.token, self.close_connection = f"https://{url.netloc.decode()}", "", False

    def do_GET(self) -> None:
        with self._explaining():
            self._require_token()
            origin = self.origin or f"http://{self.headers.get('Host', '')}"
            url = addresses.parse(origin + self.path if self.path.startswith("/") else self.path)
            url = url.copy_with(username=None, password=None)
            size = self.headers.get("Content-Length", "0")
            is_chunked = "Transfer-Encoding" in self.headers
            self.policy.vet(self.command, url, has_body=size != "0" or is_chunked)
            if is_chunked or not size.isdecimal() or int(size) > MAX_BODY:
                raise Refused(f"a request's body needs a Content-Length of at most {MAX_BODY:,}")
            body = self.rfile.read(int(size))
            if body and not self.policy.is_open(url):
                body = downloads.git_fetch(body, self.headers.get("Content-Encoding"))
            response = self._fetch(url, body)
            try:
                self._relay(url, response)
            finally:
                response.close()

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_GET

    def _require_token(self) -> None:
        wanted = f"Basic {base64.b64encode(f'conway:{self.token}'.encode()).decode()}"
        if self.token and not hmac.compare_digest(
            self.headers.get("Proxy-Authorization", "").encode(), wanted.encode()
        ):
            raise Refused("the request lacks the password that is in $HTTPS_PROXY")

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """Answer a refusal or a failure with its cause, and note that for the model, since few tools show it."""
        try:
            yield
        except (Refused, httpx.HTTPError, httpx.InvalidURL) as error:
            is_refusal = isinstance(error, Refused) and not isinstance(error, addresses.Unresolved)
            text = f"The sandbox's proxy {'refused a request' if is_refusal else 'could not get through'}: {error}."
            if text not in self.refusals and len(self.refusals) < 5:
                self.refusals.append(text)
            self.send_response_only(403 if is_refusal else 502)  # pip and npm try again after the second
            self.send_header("Content-Length", str(len(text.encode())))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(text.encode())

    def _fetch(self, url: httpx.URL, body: bytes) -> httpx.Response:
        """Make the request. An index's redirects are followed here, since it may keep its files on any host."""
        follows = self.command in ("GET", "HEAD") and self.policy.is_index(url)
        for _ in range(MAX_REDIRECTS):
            response = self._send(url, body)
            if not (follows and response.has_redirect_location):
                return response
            target = addresses.parse(str(url.join(response.headers["location"])))
            if self.policy.is_index(target):  # the client must know that URL, which relative links start from
                return response
            response.close()
            url = target
        raise Refused(f"{url.host} redirects too often")

    def _send(self, url: httpx.URL, body: bytes) -> httpx.Response:
        headers = {name.lower(): value for name, value in self.headers.items() if name.lower() not in HOP_HEADERS}
        if not self.policy.is_open(url):
            headers = downloads.headers(headers, is_git_fetch=bool(body))
        if self.command in ("GET", "HEAD") and (login := self.policy.login(url)):
            headers["authorization"] = login
        headers["host"] = url.netloc.decode()
        if url.host not in self.transports:
            self.transports[url.host] = httpx.HTTPTransport(verify=_trust())
        extensions = {"sni_hostname": url.raw_host.decode(), "timeout": httpx.Timeout(TIMEOUT, connect=15).as_dict()}
        for address in self.policy.addresses(url):
            request = httpx.Request(
                self.command, url.copy_with(host=address), headers=headers, content=body, extensions=extensions
            )
            try:
                return self.transports[url.host].handle_request(request)
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                failure = str(error)
        raise httpx.ConnectError(f"{url.host}: {failure}")

    def _relay(self, url: httpx.URL, response: httpx.Response) -> None:
        has_body = self.command != "HEAD" and response.status_code not in (204, 304)
        is_chunked = has_body and "content-length" not in response.headers
        self.send_response_only(response.status_code)
        dropped = HOP_HEADERS - {"content-length"}
        if not self.policy.is_open(url) or self.policy.login(url):
            dropped |= {"set-cookie"}  # a session is as good as the owner's login
        for name, value in response.headers.raw:
            if name.decode().lower() not in dropped:
                self.send_header(name.decode(), value.decode("latin-1"))
        if is_chunked:
            self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        try:
            for chunk in filter(None, response.iter_raw()):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if is_chunked else chunk)
        except httpx.HTTPError:
            self.close_connection = True  # which is how the client learns that the body is incomplete
            return
        self.wfile.write(b"0\r\n\r\n" if is_chunked else b"")

    def _tunnel(self, found: list[str], port: int) -> None:
        for address in found:
            try:
                server = socket.create_connection((address, port), 15)
                break
            except OSError as error:
                failure = str(error)
        else:
            raise httpx.ConnectError(f"{self.path}: {failure}")
        self.close_connection = True
        with server, selectors.PollSelector() as ends:
            server.settimeout(TIMEOUT)
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            ends.register(server, selectors.EVENT_READ, self.request)
            ends.register(self.request, selectors.EVENT_READ, server)
            while True:
                for key, _ in ends.select():
                    source = server if key.data is self.request else self.request
                    if not (chunk := source.recv(65536)):
                        return
                    key.data.sendall(chunk)

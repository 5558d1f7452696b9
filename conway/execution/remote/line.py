"""What both ends share: the connection, the messages, and how silence is measured."""

import ipaddress
import socket
import time
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Any, Literal
from urllib.parse import parse_qs, unquote, urlsplit

import redis
from pydantic import Field, ValidationError
from redis.backoff import NoBackoff
from redis.retry import Retry

from conway.errors import ConwayError
from conway.execution.proxy.policy import Network
from conway.settings.secrets import MIN_LENGTH
from conway.settings.strict import Strict

VERSION = version("conway")
TASK = "conway.remote"
REPEAT_EVERY = 0.5
LISTEN = 0.2
PRESENCE = "conway:worker:"


class Presence(Strict):
    """What a worker says of itself for as long as it takes work."""

    queue: str
    machine: str
    version: str
    sandbox_problem: str | None = None


class RemoteCommand(Strict):
    kind: Literal["host", "sandbox", "check", "operation", "tainted"]
    task: str  # a worker does one thing at a time for a task
    step: int = 0
    folder: str
    text: str = ""
    timeout: float = 0
    variables: dict[str, str] = Field(default_factory=dict)
    args: dict[str, Any] = Field(default_factory=dict)  # of the operation that `text` names, or of a check
    by_owner: bool = False
    network: Network = False
    silence: float = 30


class Result(Strict):
    output: str = ""
    exit_code: int | None = None
    cancelled: bool = False
    refused: bool = False
    busy: bool = False  # it could not start now, and may be sent again


class Packet(Strict):
    token: str
    says: Literal["claim", "order", "busy", "wait", "cancel", "result", "bye"]
    order: RemoteCommand | None = None
    result: Result | None = None


def unsafe(url: str | None) -> str | None:
    """Why commands must not travel through this broker. Whoever can use it can run them on every worker."""
    try:
        parts = urlsplit(url or "")
        host, _ = parts.hostname, parts.port
        (host or "").encode("idna")
    except ValueError:
        return "broker_url is not a valid URL; percent-encode any / ? # or @ in its password"
    if parts.scheme not in ("redis", "rediss") or not host:
        return "set broker_url, such as rediss://:PASSWORD@host:6379/0, the same on every machine"
    if len(unquote(parts.password or "")) < MIN_LENGTH:
        return f"broker_url needs a password of at least {MIN_LENGTH} characters"
    if parts.scheme == "rediss":
        allowed = {"ssl_ca_certs", "ssl_certfile", "ssl_keyfile"}
        others = set(parse_qs(parts.query)) - allowed
        return f"broker_url may set only {', '.join(sorted(allowed))}" if others else None
    if any(ipaddress.ip_address(found[4][0]).is_global for found in socket.getaddrinfo(host, None)):
        return f"{host} is a public address, so broker_url must use TLS (rediss://)"
    return None


@cache
def connect(url: str | None) -> redis.Redis:
    """Connect to the broker. Raises OSError while the broker's name cannot be looked up."""
    if why := unsafe(url):
        raise ConwayError(f"Workers cannot be used: {why}.")
    return redis.Redis.from_url(url or "", socket_timeout=5, socket_connect_timeout=5, retry=Retry(NoBackoff(), 1))


def presence(client: redis.Redis, name: str) -> Presence | None:
    stored: Any = client.get(PRESENCE + name)
    try:
        return Presence.model_validate_json(stored) if stored else None
    except ValidationError:
        raise ConwayError(f"The worker {name} runs another version of Conway. Install the same on both.") from None


class Exchange:
    """One end of the talk about one order. Trouble with the broker is just silence."""

    def __init__(self, client: redis.Redis, listen_on: str, speak_on: str, silence: float) -> None:
        self._client = client
        self._listen_on, self.speak_on = f"conway:line:{listen_on}", speak_on
        self.silence = silence
        self._packet: Packet | None = None
        self._said = 0.0
        self.heard()

    def say(self, packet: Packet) -> None:
        """Send it now, and again and again while listening."""
        self._packet = packet
        self._send()

    def _send(self) -> None:
        assert self._packet
        packet, self._said = self._packet, time.monotonic()
        key = f"conway:line:{self.speak_on}"
        with suppress(redis.RedisError), self._client.pipeline() as both:
            both.rpush(key, packet.model_dump_json())
            both.pexpire(key, int(self.silence * 1000))
            both.execute()

    def listen(self, token: str | None) -> Packet | None:
        """The other end's next word, if one comes within a moment."""
        if self._packet and time.monotonic() - self._said > REPEAT_EVERY:
            self._send()
        try:
            found: Any = self._client.blpop([self._listen_on], LISTEN)
            packet = Packet.model_validate_json(found[1]) if found else None
        except (redis.RedisError, ValidationError):
            time.sleep(LISTEN)
            return None
        # A word that waited while this process was frozen says nothing of the present.
        if packet is None or token not in (None, packet.token) or self.is_silent():
            return None
        self.heard()
        return packet

    def heard(self) -> None:
        self._heard = time.monotonic(), time.time()

    def is_silent(self) -> bool:
        """The first clock cannot be set back, and the second counts sleep."""
        return max(time.monotonic() - self._heard[0], time.time() - self._heard[1]) > self.silence

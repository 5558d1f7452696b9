"""Which requests from the sandbox are let through, and to which address."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from conway.errors import Refused
from conway.execution.proxy.indexes import Indexes

if TYPE_CHECKING:
    import httpx

# Go's module proxy is not among them, since it fetches from any host that a request names.
REGISTRIES = (
    "pypi.org", "files.pythonhosted.org", "registry.npmjs.org", "registry.yarnpkg.com", "index.crates.io",
    "static.crates.io",
)  # fmt: skip
LOOPBACK = ("localhost", "127.0.0.1")
MAX_URL = 2000
LOOKUP_LASTS = 60  # seconds; an install makes thousands of requests, and a resolver drops some of so many lookups
GIT_FETCH = re.compile(rb"[^?;]{0,500}/git-upload-pack")


# Where a command may send any request: to every public host, to none, or only to these and to `http.allow`.
Network = bool | list[str]


@dataclass(frozen=True)
class Policy:
    network: Network = False
    hosts: Sequence[str] = ()  # public hosts to download from
    allowed: Sequence[str] = ()  # `http.allow`, which may be private
    indexes: Indexes = field(default_factory=Indexes)
    _lookups: dict[str, tuple[float, list[str]]] = field(default_factory=dict, init=False, compare=False)

    @property
    def has_network(self) -> bool:
        return self.network is not False

    def is_open(self, url: "httpx.URL") -> bool:
        """Return whether a URL's host may be sent more than a download's request."""
        from conway.execution import addresses

        if isinstance(self.network, bool):
            return self.network
        return addresses.listed(url, [*self.network, *self.allowed])

    def loopback_ports(self) -> list[int]:
        """Return the ports of this machine that the sandbox's own `localhost` leads to."""
        urls = [*self.indexes.urls, *(f"http://{host}" for host in self.allowed if self.has_network)]
        parts = [part for part in map(urlsplit, urls) if part.scheme == "http" and part.hostname in LOOPBACK]
        ports = {part.netloc.partition(":")[2] for part in parts}
        return sorted(int(port) for port in ports if port.isdecimal() and 1024 <= int(port) < 65536)

    def is_index(self, url: "httpx.URL") -> bool:
        from conway.execution import addresses

        origins = [(index.scheme, index.host, index.port) for index in map(addresses.parse, self.indexes.urls)]
        return (url.scheme, url.host, url.port) in [*origins, *(("https", host, None) for host in REGISTRIES)]

    def login(self, url: "httpx.URL") -> str | None:
        """Return the owner's credential for a URL inside one of their indexes."""
        if ".." in unquote(unquote(url.raw_path.decode())):
            return None
        return next((header for start, header in self.indexes.logins.items() if str(url).startswith(start)), None)

    def admit(self, url: "httpx.URL") -> None:
        """Refuse a host that is not let in. That takes no lookup, since a host's name can carry data too."""
        from conway.execution import addresses

        if not (self.is_open(url) or self.is_index(url) or addresses.listed(url, [*self.hosts, *self.allowed])):
            raise Refused(
                f"{url.host} is not a package registry, and the owner has not allowed it. If the task needs "
                f'it, run the command again with hosts: ["{url.netloc.decode()}"], which asks them'
            )

    def addresses(self, url: "httpx.URL") -> list[str]:
        """Return the addresses to connect to. Only a host that the owner named may have a private one."""
        from conway.execution import addresses

        good_until, found = self._lookups.get(url.host, (0, []))
        if good_until <= time.monotonic():
            found = addresses.resolve(url)
            self._lookups[url.host] = time.monotonic() + LOOKUP_LASTS, found
        if not (self.is_index(url) or addresses.listed(url, self.allowed) or all(map(addresses.is_public, found))):
            raise Refused(f"{url.host} is a private address, and is not in http.allow")
        return found

    def vet(self, method: str, url: "httpx.URL", has_body: bool) -> None:
        """Refuse a request that is more than a download."""
        self.admit(url)
        if self.is_open(url):
            return
        is_git_fetch = method == "POST" and GIT_FETCH.fullmatch(url.raw_path) and not self.is_index(url)
        if not is_git_fetch and (method not in ("GET", "HEAD") or has_body or len(str(url)) > MAX_URL):
            raise Refused(
                f"this {method} to {url.host} would send data, and commands may only download. "
                "To publish, push or upload, use the http tool or host: true, which ask the owner"
            )

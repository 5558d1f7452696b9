"""Which hosts and addresses a request may reach."""

import ipaddress
import socket
from collections.abc import Collection

import httpx

from conway.errors import Refused

NAT64 = ipaddress.ip_network("64:ff9b::/96")
GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
# Older Pythons call most of the first range global. The second is Azure's platform address.
SPECIAL = (ipaddress.ip_network("192.0.0.0/24"), ipaddress.ip_network("168.63.129.16/32"))


class Unresolved(Refused):
    """A name could not be looked up, which may work the next time."""


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address.partition("%")[0])
    if isinstance(ip, ipaddress.IPv6Address):
        carried = ip.ipv4_mapped or ip.sixtofour or (ipaddress.IPv4Address(ip.packed[-4:]) if ip in NAT64 else None)
        return is_public(str(carried)) if carried else ip in GLOBAL_UNICAST and ip.is_global
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in SPECIAL)


def listed(url: httpx.URL, hosts: Collection[str]) -> bool:
    """An entry is a host, for any port, or host:port."""
    names = {url.host, url.raw_host.decode()}
    names = {f"[{name}]" if ":" in name else name for name in names}
    return any(name in hosts or f"{name}:{port(url)}" in hosts for name in names)


def port(url: httpx.URL) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def resolve(url: httpx.URL) -> list[str]:
    try:
        found = socket.getaddrinfo(url.raw_host.decode(), port(url), type=socket.SOCK_STREAM)
    except (OSError, UnicodeError, OverflowError) as error:
        raise Unresolved(f"Cannot resolve {url.host}: {error}") from None
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def is_public_host(url: httpx.URL) -> bool:
    """Look up a URL's host, and return whether all its addresses are public."""
    return all(map(is_public, resolve(url)))


def parse(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text.strip())
        usable = url.scheme in ("http", "https") and url.host and 0 < port(url) < 65536
    except (httpx.InvalidURL, UnicodeError) as error:
        raise Refused(f"Not a valid URL: {error}") from None
    if not usable:
        raise Refused("The URL must start with http:// or https:// and name a host")
    return url

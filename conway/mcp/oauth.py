"""Logging in to a hosted server. The tokens stay on this machine, since a refresh token may work only once."""

import asyncio
from collections.abc import Callable, Iterable

import httpx2
from mcp.client.oauth import Challenge, FileOAuthStore, OAuthApp, UserAuth, authorize_in_browser

from conway.context import Runtime
from conway.errors import Refused
from conway.execution import addresses
from conway.settings.home import Home


def auth(home: Home, url: str) -> UserAuth:
    """Return what adds the owner's token to requests, and refreshes it. It never opens a browser."""

    async def vet(request: httpx2.Request) -> None:
        """The server chooses where these requests go, so a public one may not point at a private address."""
        if not await asyncio.to_thread(_is_public, str(request.url)) and await asyncio.to_thread(_is_public, url):
            raise Refused(f"its login is at {request.url.host}, which is a private address")

    app = OAuthApp(
        "Conway",
        store=FileOAuthStore(home.path / "mcp-logins", encryption_key=None),
        http_client_factory=lambda: httpx2.AsyncClient(event_hooks={"request": [vet]}),
    )
    return app.auth(url, user_id="owner")


def note_challenge(rt: Runtime, name: str, challenge: Challenge | None) -> None:
    """Keep what a server demanded, such as a further scope, for the owner's next login."""
    if challenge:
        rt.journal.put(f"mcp-login:{name}", challenge.params)


def log_in(rt: Runtime, name: str, url: str, show: Callable[[str], object]) -> None:
    """Show the owner a link, and wait until their browser has come back from it."""

    async def show_target(local_link: str) -> None:
        """The SDK's link is to this machine. The one that it redirects to works from any."""
        async with httpx2.AsyncClient(trust_env=False) as client:
            show((await client.get(local_link)).headers["location"])

    demanded = rt.journal.get(f"mcp-login:{name}")
    rt.journal.delete(f"mcp-login:{name}")
    challenge = Challenge(server_url=url, params=demanded) if demanded else None
    asyncio.run(authorize_in_browser(auth(rt.home, url), challenge, open_url=show_target))


def take_pasted(link: str, lines: Iterable[str]) -> None:
    """Stand in for a browser on another machine, which cannot reach the port on which `log_in` waits."""
    redirect = httpx2.URL(link).params["redirect_uri"]
    for line in lines:
        if line.strip().startswith(f"{redirect}?"):
            httpx2.get(line.strip(), trust_env=False)
            return


def log_out(home: Home, url: str) -> None:
    asyncio.run(auth(home, url).delete_tokens())


def _is_public(url: str) -> bool:
    return addresses.is_public_host(addresses.parse(url))

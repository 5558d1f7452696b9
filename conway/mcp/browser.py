"""A browser on Playwright's MCP server, held to the same address rules as the `http` tool.

It gets an empty folder, a fresh profile and Conway's proxy, and none of the tools that run code or touch files.
"""

import json
import os
import re
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from conway.context import Runtime, StepContext
from conway.errors import Refused
from conway.execution import egress
from conway.mcp.servers import Server
from conway.schedule import consent

if TYPE_CHECKING:
    import httpx

PACKAGE = "@playwright/mcp@0.0.88"
PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
READS = {
    "browser_navigate", "browser_navigate_back", "browser_snapshot", "browser_find", "browser_take_screenshot",
    "browser_wait_for", "browser_tabs", "browser_hover", "browser_resize", "browser_console_messages", "browser_close",
}  # fmt: skip
TYPES = {"browser_type", "browser_fill_form", "browser_press_key", "browser_select_option", "browser_handle_dialog"}
LOOKS = ("browser_snapshot", "browser_find", "browser_take_screenshot")
TOOLS = READS | TYPES | {"browser_click", "browser_drag"}
NO_DIRECT_UDP = "--force-webrtc-ip-handling-policy=disable_non_proxied_udp"
HINT = "To see the page after an action, call browser_snapshot in the same reply."


def entry() -> dict[str, Any]:
    """Return what `conway mcp add browser` writes. With no program on the PATH, Playwright looks for Chrome."""
    program = next(filter(None, map(shutil.which, PROGRAMS)), None)
    args = ["-y", PACKAGE, *(["--executable-path", program] if program else [])]
    return {"command": "npx", "args": args, "browser": True}


@contextmanager
def confined(rt: Runtime, server: Server) -> Iterator[Server]:
    """Yield the server's entry as it is to be started, and serve its proxy meanwhile."""
    from conway.execution.proxy.listener import serving
    from conway.execution.proxy.policy import Policy

    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        socket.create_server(("127.0.0.1", 0)) as listener,
        serving(listener, Policy(network=True, allowed=rt.settings.http.allow), []),
    ):
        config = Path(folder, "config.json")
        config.write_text(json.dumps({"browser": {"launchOptions": {"args": [NO_DIRECT_UDP]}}}))
        args = ["--headless", "--isolated", "--snapshot-mode=none", f"--config={config}", f"--output-dir={folder}"]
        # Without that bypass rule, Chromium would go straight to this machine's own ports.
        args += [f"--proxy-server=http://127.0.0.1:{listener.getsockname()[1]}", "--proxy-bypass=<-loopback>"]
        if os.getuid() == 0:  # Chromium does not start as root with its own sandbox
            args.append("--no-sandbox")
        yield server.model_copy(update={"args": [*server.args, *args], "cwd": folder})


def narrowed(tools: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Return the tools that may be used, without their argument for a file's name."""
    kept = {name: tool for name, tool in tools.items() if name in TOOLS}
    for tool in kept.values():
        tool["inputSchema"].get("properties", {}).pop("filename", None)
        tool["inputSchema"]["additionalProperties"] = False
    return kept


def objection(ctx: StepContext, name: str, args: dict[str, Any]) -> str | None:
    """Return why this call needs approval even after Always, if it does. Raises Refused."""
    from conway.execution import addresses

    urls = _urls(args)
    if not ctx.by_owner:
        if name in TYPES and egress.is_at_risk(ctx) and not _types_nothing_private(ctx, name, args):
            return "the task has read private data, and this would type into a web page"
        why = next(filter(None, (egress.objection(ctx, url) for url in urls)), None)
        if why:  # before any lookup, since a host's name can carry data too
            return why
    for url in urls[:1]:
        is_allowed = addresses.listed(url, ctx.rt.settings.http.allow)
        if not is_allowed and not addresses.is_public_host(url):
            raise Refused(f"{url.host} is a private address, and is not in http.allow")
    return None


def note_use(ctx: StepContext, args: dict[str, Any]) -> None:
    for url in _urls(args)[:1]:
        egress.note_use(ctx, url)


def _types_nothing_private(ctx: StepContext, name: str, args: dict[str, Any]) -> bool:
    """Return whether it only presses a key such as Enter, answers a dialog, or types the owner's own words."""
    if name == "browser_press_key":
        return bool(re.fullmatch(r"Enter|Tab|Escape|Home|End|(Arrow|Page)(Up|Down|Left|Right)", args["key"]))
    if name == "browser_handle_dialog":
        return not args.get("promptText")
    return name == "browser_type" and consent.owner_said(ctx, args["text"])


def _urls(args: dict[str, Any]) -> list["httpx.URL"]:
    """Return the URL that a call opens, and then any inside it, to which the site might redirect."""
    from conway.execution import addresses

    if "url" not in args:
        return []
    url = addresses.parse(args["url"])
    if "\\" in args["url"]:  # a browser reads it as a slash, and so may find another host
        raise Refused("A URL cannot hold a backslash")
    inner = re.findall(r"(?:https?:|=)//([\w.-]+[^\s&]*)", unquote(unquote(url.raw_path.decode())), re.I | re.A)
    return [url, *(addresses.parse(f"https://{each}") for each in inner)]

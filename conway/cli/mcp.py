"""`conway mcp`."""

import os
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from conway.cli.output import Json, emit, progress, runtime, say, table
from conway.errors import ConwayError, Refused

if TYPE_CHECKING:
    from conway.context import Runtime

app = typer.Typer(help="Manage the MCP servers whose tools Conway may use.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(help="The server's name, which begins its tools' names.", show_default=False)]


@app.command()
def add(
    name: Name,
    target: Annotated[
        list[str] | None, typer.Argument(metavar="URL | -- COMMAND...", help="Leave it out for `browser`.")
    ] = None,
    env: Annotated[
        list[str] | None, typer.Option("--env", "-e", metavar="NAME[=VALUE]", help="NAME alone passes on that secret.")
    ] = None,
    header: Annotated[
        list[str] | None, typer.Option("--header", "-H", metavar="'NAME: VALUE'", help="Sent to a URL.")
    ] = None,
    trusted: Annotated[bool, typer.Option("--trusted", help="Let its read-only tools run without asking.")] = False,
) -> None:
    """Add a server, and try it."""
    from pydantic import ValidationError

    from conway.mcp import servers
    from conway.settings.strict import explain

    if not name or name != servers.plain_name(name):
        raise ConwayError("A server's name has letters, digits, - and single _")
    entry = _entry(name, target or [], env or [], header or []) | ({"trusted": True} if trusted else {})
    try:
        servers.Server.model_validate(entry)
    except ValidationError as error:
        raise ConwayError(explain(error, servers.Server)) from None
    rt = runtime()
    with servers.editing(rt.home) as entries:
        if name in map(servers.plain_name, entries):
            raise ConwayError(f"There is already a server {name}. First: conway mcp remove {name}")
        entries[name] = entry
    progress(f"Added {name} to {rt.home.path / servers.FILE}.")
    _report(rt, name)


def _entry(name: str, target: list[str], env: list[str], headers: list[str]) -> dict[str, Any]:
    is_url = len(target) == 1 and "://" in target[0]
    if (env and (is_url or not target)) or (headers and not is_url):
        raise ConwayError("--env goes with a command, and --header with a URL")
    if not target and name == "browser":
        from conway.mcp import browser

        return browser.entry()
    if not target:
        raise ConwayError(f"Give a URL, or a command after --, as in: conway mcp add {name} -- uvx mcp-server-time")
    if not all(":" in header for header in headers):
        raise ConwayError("--header takes 'NAME: VALUE'")
    if is_url:
        pairs = [header.split(":", 1) for header in headers]
        entry: dict[str, Any] = {"url": target[0], "headers": {key.strip(): text.strip() for key, text in pairs}}
    else:
        variables = {
            key: text if equals else f"${{{key}}}" for key, equals, text in (each.partition("=") for each in env)
        }
        is_relative = any(os.path.exists(word) and not os.path.isabs(word) for word in target)
        entry = {"command": target[0], "args": target[1:], "env": variables, "cwd": is_relative and os.getcwd()}
    return {key: value for key, value in entry.items() if value}


@app.command("list")
def list_servers(as_json: Json = False) -> None:
    """Try each server, and list its tools or its problem."""
    from concurrent.futures import ThreadPoolExecutor

    from conway.mcp import catalog, permissions

    rt = runtime()
    listed = catalog.current(rt)
    with ThreadPoolExecutor(4) as threads:
        rows = list(threads.map(lambda name: _try(rt, name), listed.servers))
    rows += [{"name": name, "tools": [], "problem": problem} for name, problem in listed.problems.items()]
    if as_json:
        emit(rows)
    elif rows:
        table(("SERVER", "TOOLS"), [(row["name"], row["problem"] or ", ".join(row["tools"])) for row in rows])
        if allowed := permissions.allowed(rt):
            say(f"Always allowed: {', '.join(allowed)}")
    else:
        progress("No MCP servers yet. `conway mcp add` adds one.")


@app.command()
def login(name: Name) -> None:
    """Log in to a hosted server, in a browser."""
    from mcp.client.oauth import OAuthError

    from conway.mcp import oauth, servers

    rt = runtime()
    try:
        if not (url := servers.read(rt.home).get(name).filled(rt.secrets).url):
            raise ConwayError(f"{name} is a program on this machine. Give it its key under `env` in {servers.FILE}.")
        oauth.log_in(rt, name, url, _show_link)
    except (Refused, OAuthError) as error:
        raise ConwayError(f"Cannot log in to {name}: {error}") from None
    _report(rt, name)


def _show_link(link: str) -> None:
    import threading

    from conway.mcp import oauth

    progress("Open this link. If the browser is on another machine, paste here the address at which it ends up.")
    typer.echo(link)
    threading.Thread(target=oauth.take_pasted, args=(link, sys.stdin), daemon=True).start()


@app.command()
def remove(name: Name) -> None:
    """Remove a server, with its login and its tools' permissions."""
    from contextlib import suppress

    from conway.mcp import catalog, permissions, servers

    rt = runtime()
    server = servers.read(rt.home).servers.get(name)
    with servers.editing(rt.home) as entries:
        if not (spellings := [written for written in entries if name in (written, servers.plain_name(written))]):
            raise ConwayError(f"There is no MCP server {name}. `conway mcp list` shows them.")
        del entries[spellings[0]]
    for tool in permissions.allowed(rt):
        if tool.startswith(f"{servers.plain_name(name)}__"):
            permissions.revoke(rt, tool)
    if server and server.url:
        from mcp.client.oauth import OAuthError

        from conway.mcp import oauth

        with suppress(Refused, OAuthError):
            oauth.log_out(rt.home, server.filled(rt.secrets).url or "")
    catalog.current(rt)
    progress(f"Removed {name}.")


def _try(rt: "Runtime", name: str) -> dict[str, Any]:
    from conway.mcp import catalog, servers

    try:
        tools = catalog.look(rt, name, servers.read(rt.home).get(name))
    except Refused as error:
        return {"name": name, "tools": [], "problem": rt.mask(str(error))}
    return {"name": name, "tools": [f"{name}__{tool}" for tool in tools], "problem": None}


def _report(rt: "Runtime", name: str) -> None:
    found = _try(rt, name)
    if found["problem"]:
        progress(found["problem"], "yellow")
    else:
        say(f"{name} works, and has {len(found['tools'])} tools: {', '.join(found['tools'])}")

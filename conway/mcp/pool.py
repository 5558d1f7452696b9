"""The connections of this process: started on demand, lent for one call at a time, and stopped when idle."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from conway.context import Runtime, StepContext
from conway.errors import Refused
from conway.journal import health
from conway.mcp.servers import Server

if TYPE_CHECKING:
    from conway.mcp.connection import Connection

STILL_ALIVE = 10.0  # seconds in which a server that has started must list its tools


@dataclass(frozen=True)
class _Resting:
    key: Hashable
    connection: "Connection"
    timer: threading.Timer


_resting: list[_Resting] = []
_lock = threading.Lock()


def borrow(rt: Runtime, name: str, server: Server, task_id: int | None = None) -> "Connection":
    """Return a working connection with its tools listed, and record the server's health. Raises Refused."""
    from conway.mcp.connection import Connection

    try:
        server = server.filled(rt.secrets)
        connection = take(_key(rt, name, server, task_id))
        if not connection or not _answers(connection, min(STILL_ALIVE, rt.settings.mcp.start_timeout)):
            connection = Connection(rt, name, server)
            try:
                connection.list_tools(rt.settings.mcp.start_timeout)
            except Refused:
                connection.close()
                raise
    except Refused as error:
        record(rt, name, str(error))
        raise Refused(f"The MCP server {name} is not working: {error}") from None
    record(rt, name, None)
    return connection


def give_back(ctx: StepContext, connection: "Connection", at_least: float = 0) -> None:
    key = _key(ctx.rt, connection.name, connection.server, ctx.task.id)
    keep(key, connection, max(ctx.rt.settings.mcp.idle_after, at_least))


def keep(key: Hashable, connection: "Connection", seconds: float) -> None:
    """Keep a connection for whoever takes it by this key, and close it if nobody does in time."""

    def expire() -> None:
        with _lock:
            if resting not in _resting:
                return
            _resting.remove(resting)
        connection.close()

    resting = _Resting(key, connection, threading.Timer(seconds, expire))
    resting.timer.daemon = True
    with _lock:
        _resting.append(resting)
        resting.timer.start()


def take(key: Hashable) -> "Connection | None":
    with _lock:
        for resting in reversed(_resting):
            if resting.key == key:
                _resting.remove(resting)
                resting.timer.cancel()
                return resting.connection
    return None


def record(rt: Runtime, name: str, problem: str | None) -> None:
    health.record(rt.journal, f"mcp:{name}", problem)


def _key(rt: Runtime, name: str, server: Server, task_id: int | None) -> Hashable:
    """Return a connection's key. Tasks share servers, but no task sees another's pages and cookies."""
    return rt.home.path, name, server.model_dump_json(), task_id if server.browser else None


def _answers(connection: "Connection", timeout: float) -> bool:
    try:
        connection.list_tools(timeout)
    except Refused:
        connection.close()
        return False
    return True

"""Set up MCP servers for a test."""

import json
import sys
from pathlib import Path

from conway.mcp import pool
from tests.support.requirements import require

SMALL = Path(__file__).parent / "standins/mcp_server.py"


def configure(conway, **servers):
    (conway.home / "mcp.json").write_text(json.dumps({"mcpServers": servers}))


def small(conway, **entry):
    """The entry of the stand-in server."""
    return {"command": sys.executable, "args": ["-IS", str(SMALL), str(conway.folder)], **entry}


def calls(conway):
    """The calls that the stand-in has received."""
    log = conway.folder / "calls"
    return log.read_text().splitlines() if log.exists() else []


def node_program(name):
    path = Path(sys.prefix, "node/node_modules/.bin", name)
    require(path.exists(), name)
    return str(path)


def close_connections():
    """Close this process's idle connections, as its end would."""
    for resting in list(pool._resting):
        if connection := pool.take(resting.key):
            connection.close()

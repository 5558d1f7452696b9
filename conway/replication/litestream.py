"""The real Litestream: start it, wait for its acknowledgement, and restore with it."""

import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from conway.errors import ConwayError, Transient
from conway.settings.home import Home
from conway.settings.load import Config, read_env
from conway.supervisor.processes import Child
from conway.util.text import one_line

OLDEST = (0, 5, 17)  # earlier ones embed a SQLite that can corrupt a database when its WAL is reset
CREDENTIALS = ("AWS_", "LITESTREAM_", "GOOGLE_APPLICATION_", "AZURE_", "OSS_", "NATS_")
RESTORE_TIMEOUT = 3600
SNAPSHOT_LEVEL = 9


@dataclass(frozen=True)
class Replica:
    url: str
    key: Path | None = None
    host_key: str | None = None
    retention: str = "168h"


def program(config: Config) -> str:
    """Return Litestream's path, once it is known to be new enough."""
    name = os.path.expanduser(config.settings.failover.litestream)
    path = shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent)
    wanted = ".".join(map(str, OLDEST))
    if path is None:
        raise ConwayError(f"Litestream is not installed: get {wanted} or later from https://litestream.io/install")
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", _run([path, "version"], dict(os.environ), 30))
    if not found or tuple(map(int, found.groups())) < OLDEST:
        raise ConwayError(f"{path} is version {found[0] if found else 'unknown'}; Conway needs {wanted} or later")
    return path


def configuration() -> Path:
    """A wheel carries the repository's litestream.yml beside this module."""
    packed = Path(__file__).with_name("litestream.yml")
    return packed if packed.exists() else Path(__file__).parents[2] / packed.name


def child(config: Config, replica: Replica) -> Child:
    argv = [program(config), "replicate", "-config", str(configuration())]
    return Child("litestream", argv, env=_environment(config.home, replica))


def prepare(home: Home) -> None:
    """Call before Litestream first starts on a replica. From here until `forget`, it alone makes checkpoints."""
    forget(home)
    _folder(home).mkdir()
    # This outwaits any commit or checkpoint that began before the folder was there.
    deadline = time.monotonic() + 3
    with closing(sqlite3.connect(home.journal, timeout=1)) as db:
        while db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] and time.monotonic() < deadline:
            time.sleep(0.02)


def forget(home: Home) -> None:
    """Drop what Litestream remembers of a replica. It must not be running."""
    shutil.rmtree(_folder(home), ignore_errors=True)


def sync(home: Home, timeout: float) -> None:
    """Return once the replica has all that was committed before the call."""
    from http.client import HTTPConnection, HTTPException

    request = json.dumps({"path": str(home.journal), "wait": True, "timeout": max(1, round(timeout))})
    for _ in range(5):
        try:
            with closing(HTTPConnection("litestream")) as connection:
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.settimeout(timeout)  # on a stalled link Litestream ignores its own
                connection.sock.connect(str(_socket(home)))
                connection.request("POST", "/sync", request)
                response = connection.getresponse()
                answer = json.loads(response.read())
        except (OSError, HTTPException, ValueError) as error:
            raise Transient(f"Litestream does not answer: {error}") from None
        if response.status != 200:
            raise Transient(f"Litestream: {one_line(str(answer.get('error')), 300)}")
        if answer["txid"] == answer["replicated_txid"]:  # a 200 alone can be false
            return
    raise Transient("Litestream's replica does not match the journal")


def holds_data(config: Config, replica: Replica) -> bool:
    return bool(states(config, replica))


def states(config: Config, replica: Replica) -> dict[str, datetime]:
    """Return the transactions that a replica can be restored to, each with its time."""
    files = sorted(_files(config, replica), key=lambda file: file["timestamp"], reverse=True)
    return {file["max_txid"]: datetime.fromisoformat(file["timestamp"]) for file in files}


def superseded(config: Config, replica: Replica) -> list[tuple[int, str]]:
    """List the files that are older than the newest snapshot, each by its level and name."""
    files = _files(config, replica)
    newest = max((file["max_txid"] for file in files if file["level"] == SNAPSHOT_LEVEL), default="")
    return [(file["level"], "{min_txid}-{max_txid}.ltx".format(**file)) for file in files if file["max_txid"] < newest]


def _files(config: Config, replica: Replica) -> list[dict[str, Any]]:
    return json.loads(_ask(config, replica, 60, "ltx", "-level", "all", "-json")) or []


def restore(config: Config, replica: Replica, target: Path, at: str | None = None, txid: str | None = None) -> None:
    """Restore a replica, and check what comes out. Raises ConwayError if that is damaged."""
    until = ["-timestamp", at] if at else ["-txid", txid] if txid else []
    _ask(config, replica, RESTORE_TIMEOUT, "restore", "-force", "-integrity-check", "quick", "-o", str(target), *until)


def upload_copy(config: Config, replica: Replica, blank: bool = False) -> None:
    """Add the journal, or a blank database, to a replica, by way of a copy, which no other Litestream follows."""
    shutil.rmtree(folder := config.home.run / "snapshot", ignore_errors=True)
    scratch = Home(folder)
    try:
        source = ":memory:" if blank else config.home.journal
        with closing(sqlite3.connect(source)) as db, closing(sqlite3.connect(scratch.journal)) as copy:
            db.backup(copy)
            if copy.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
                raise ConwayError("The journal is damaged, so it is not backed up")
        options = ["-config", str(configuration()), "-once", "-force-snapshot", "-enforce-retention"]
        _run([program(config), "replicate", *options], _environment(config.home, replica, scratch), RESTORE_TIMEOUT)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _ask(config: Config, replica: Replica, timeout: float, command: str, *options: str) -> str:
    argv = [program(config), command, "-config", str(configuration()), *options, str(config.home.journal)]
    return _run(argv, _environment(config.home, replica), timeout)


def _run(argv: list[str], env: dict[str, str], timeout: float) -> str:
    try:
        done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=timeout, stdin=subprocess.DEVNULL)
    except subprocess.TimeoutExpired:
        raise ConwayError(f"Litestream's {argv[1]} did not end within {timeout:g} s") from None
    except OSError as error:
        raise ConwayError(f"{argv[0]}: {error.strerror}") from None
    if done.returncode:
        raise ConwayError(f"Litestream: {one_line(done.stderr.rpartition('Error: ')[2], 400)}")
    return done.stdout


def _environment(home: Home, replica: Replica, scratch: Home | None = None) -> dict[str, str]:
    values = {
        "CONWAY_DB": (scratch or home).journal,
        "CONWAY_LITESTREAM_SOCKET": home.sockets / "snapshot.sock" if scratch else _socket(home),
        "CONWAY_LITESTREAM_META": _folder(scratch or home),
        "CONWAY_REPLICA": replica.url,
        "CONWAY_RETENTION": replica.retention,
        "CONWAY_REPLICA_KEY": replica.key or "",
        "CONWAY_REPLICA_HOST_KEY": replica.host_key or "",
    }
    stored = {name: value for name, value in read_env(home).items() if name.startswith(CREDENTIALS)}
    # Litestream pastes variables into the YAML before it parses it, so each is quoted.
    return stored | dict(os.environ) | {name: json.dumps(str(v), ensure_ascii=False) for name, v in values.items()}


def _socket(home: Home) -> Path:
    return home.sockets / "litestream.sock"


def _folder(home: Home) -> Path:
    """Return the folder of Litestream's own files. While it exists, the journal makes no checkpoints."""
    return home.path / "litestream"

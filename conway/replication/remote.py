"""Reach a backup's or a witness's place without Litestream, which can neither delete nor write on a condition."""

import os
import re
import subprocess
import tempfile
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, unquote, urlsplit

from conway.errors import ConwayError
from conway.replication.litestream import Replica
from conway.settings.home import Home
from conway.settings.load import read_env
from conway.util.text import one_line

if TYPE_CHECKING:
    from obstore.store import S3Store


def bucket(home: Home, url: str, timeout: float) -> "S3Store":
    """Connect with the owner's keys. Without any, the client would ask the network for some."""
    parts, given = urlsplit(url), read_env(home) | dict(os.environ)
    options = dict(parse_qsl(parts.query))
    if not (given.get("AWS_ACCESS_KEY_ID") and given.get("AWS_SECRET_ACCESS_KEY")):
        raise ConwayError(f"The bucket {parts.hostname} needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    config = {
        "access_key_id": given["AWS_ACCESS_KEY_ID"],
        "secret_access_key": given["AWS_SECRET_ACCESS_KEY"],
        "region": options.get("region") or given.get("AWS_REGION") or "us-east-1",
    }
    if endpoint := options.get("endpoint") or given.get("AWS_ENDPOINT_URL"):
        config["endpoint"] = endpoint if "://" in endpoint else f"https://{endpoint}"
    return _client(parts.netloc, timeout, **config)


@lru_cache(4)  # making one reads all of the system's certificates
def _client(name: str, timeout: float, **given: str) -> "S3Store":
    from obstore.store import S3Store

    config: Any = given
    return S3Store(
        name,
        config=config,
        # No connection is used twice: a server may close it after refusing a write.
        client_options={"allow_http": True, "timeout": timedelta(seconds=timeout), "pool_max_idle_per_host": "0"},
        retry_config={"max_retries": 0},
    )


def delete(home: Home, replica: Replica, files: list[tuple[int, str]]) -> None:
    """Delete a replica's files, each given by its level and name. Raises ConwayError or OSError."""
    parts = urlsplit(replica.url)
    root = unquote(parts.path).rstrip("/")
    paths = [f"{root}/ltx/{level}/{name}" for level, name in files]
    if parts.scheme == "file":
        for path in paths:
            Path(path).unlink(missing_ok=True)
    elif parts.scheme == "s3":
        _delete_in_bucket(home, replica.url, [f"{root}/{level:04x}/{name}".lstrip("/") for level, name in files])
    elif parts.scheme == "sftp" and replica.key:
        _delete_by_sftp(replica, paths)
    else:
        raise ConwayError("Conway can delete only in a folder, in an S3 bucket, or over SFTP with backup_key")


def _delete_in_bucket(home: Home, url: str, keys: list[str]) -> None:
    from obstore.exceptions import BaseError

    try:
        bucket(home, url, 60).delete(keys)
    except (BaseError, ValueError) as error:
        raise ConwayError(one_line(str(error), 200)) from None


def _delete_by_sftp(replica: Replica, paths: list[str]) -> None:
    parts = urlsplit(replica.url)
    script = "".join("rm " + re.sub(r"([^\w/.-])", r"\\\1", path) + "\n" for path in paths)
    options = [
        "IdentitiesOnly=yes", "IdentityAgent=none", "StrictHostKeyChecking=yes", "HostKeyAlias=backup",
        "UserKnownHostsFile=known_hosts", "GlobalKnownHostsFile=/dev/null", "ConnectTimeout=15",
        "ServerAliveInterval=15", f"User={unquote(parts.username or '')}", f"HostName={parts.hostname}",
    ]  # fmt: skip
    argv = ["sftp", "-F", "/dev/null", "-b", "-", "-i", str(replica.key), "-P", str(parts.port or 22)]
    argv += [*(f"-o{option}" for option in options), "backup"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "known_hosts").write_text(f"backup {replica.host_key}\n")
        done = subprocess.run(argv, input=script, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise ConwayError(f"sftp: {one_line(done.stderr, 200)}")

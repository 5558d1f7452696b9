"""The settings of the backup and of the standby."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from conway.settings.home import expand
from conway.settings.strict import Duration, Strict

# Short enough for a takeover in 15 s, and long enough for a blip of 10 s and a fresh connection.
WITH_A_WITNESS = {"lease": 9, "seal": 11.5}


def replica_url(text: str) -> str:
    """A Litestream replica URL. A folder's path will do as well."""
    text = text.strip()
    if text.startswith(("/", "~/")):
        return expand(text).as_uri()
    if not re.match(r"file:///|(?!file:)[a-z][a-z0-9]*://\S+$", text):
        raise ValueError("give a folder's full path, or a URL such as s3://bucket/conway")
    return text


def bucket_url(text: str) -> str:
    text = text.strip()
    if not re.fullmatch(r"s3://[a-z0-9.-]+(/[\w./-]*)?(\?[\w.:/=&%-]+)?", text, re.ASCII) or len(text) > 250:
        raise ValueError("give a URL such as s3://bucket/conway-witness, with ?endpoint=HOST unless it is at AWS")
    return text


class Failover(Strict):
    backup_url: Annotated[str, AfterValidator(replica_url)] | None = None
    backup_key: Annotated[Path, AfterValidator(expand)] | None = None
    backup_host_key: str | None = None
    witness_url: Annotated[str, AfterValidator(bucket_url)] | None = None
    folder_mb: Annotated[float, Field(ge=0, le=500)] = 10
    litestream: str = "litestream"
    lease: Duration = 15
    seal: Duration = 20
    failback_after: Duration = 300

    @model_validator(mode="before")
    @classmethod
    def _timers(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and given.get("witness_url")):
            return given
        timers = {} if given.keys() & WITH_A_WITNESS.keys() else WITH_A_WITNESS
        return {"failback_after": 15, **timers, **given}

    @model_validator(mode="after")
    def _safe(self) -> "Failover":
        if self.lease < 1 or self.seal < self.lease * 1.2:
            raise ValueError("lease must be at least 1s, and seal at least a fifth longer than lease")
        if (self.backup_url or "").startswith("sftp:") and not self.backup_host_key:
            raise ValueError("an sftp backup_url needs backup_host_key, or the server would go unchecked")
        return self

    @property
    def pulse(self) -> float:
        return self.lease / 7.5

"""The witness: one object in a bucket, which settles who goes on when the two nodes cannot ask each other.

It is changed only by conditional writes, so of two nodes that write at once, one is refused.
"""

import hashlib
import json
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from conway.errors import ConwayError
from conway.replication import remote
from conway.replication.failover import state
from conway.replication.failover.protocol import Vote
from conway.settings.home import Home, read_text
from conway.util.text import one_line

if TYPE_CHECKING:
    from obstore.store import S3Store

TIMEOUT = 4.0
RACERS, RACES = 4, 3


def address(home: Home, url: str | None) -> str:
    """Return the address of this pair's own object, so that pairs which share a `witness_url` never meet."""
    if url is None:
        return ""
    pair = hashlib.sha256(read_text(state.folder(home) / "key.pub").encode()).hexdigest()[:12]
    parts = urlsplit(url)
    return parts._replace(path=f"{parts.path.rstrip('/')}/pair-{pair}").geturl()


class Witness:
    """Every method raises ConwayError if the bucket cannot be reached or cannot be trusted."""

    def __init__(self, home: Home, url: str) -> None:
        self.url, self._home = url, home
        self._key = urlsplit(url).path.strip("/")
        self._quotes: bool | None = None  # whether the bucket wants an ETag in its quotes; None until it is probed

    def check(self) -> None:
        with self._bucket() as bucket:
            self._read(bucket, self._key)

    def cast(self, rule: Callable[[Vote | None], Vote | None]) -> bool:
        """Write what the rule makes of the standing vote. Return False if it makes nothing of it."""
        with self._bucket() as bucket:
            for _ in range(3):
                standing, etag = self._read(bucket, self._key)
                if (vote := rule(standing)) is None:
                    return False
                if vote == standing or self._write(bucket, self._key, vote, etag, bool(self._quotes)):
                    return True
        raise ConwayError("The witness keeps changing")

    @contextmanager
    def _bucket(self) -> Iterator["S3Store"]:
        from obstore.exceptions import BaseError

        try:
            bucket = remote.bucket(self._home, self.url, TIMEOUT)
            if self._quotes is None:
                self._quotes = self._probe(bucket)
            yield bucket
        except (BaseError, OSError, ValueError, TypeError) as error:
            raise ConwayError(f"The witness cannot be used: {one_line(str(error), 200)}") from None

    def _probe(self, bucket: "S3Store") -> bool:
        """Race writers on a scratch object, since some servers accept a condition and ignore it."""
        key = f"{self._key}-probe-{uuid.uuid4().hex}"

        def has_one_winner(race: int, quotes: bool) -> bool:
            etag = self._read(bucket, key)[1]
            votes = [Vote(race * RACERS + racer, "primary") for racer in range(RACERS)]
            with ThreadPoolExecutor(RACERS) as pool:
                return sum(pool.map(lambda vote: self._write(bucket, key, vote, etag, quotes), votes)) == 1

        for quotes in (True, False):
            try:
                if all(has_one_winner(race, quotes) for race in range(RACES)):
                    return quotes
            finally:
                with suppress(Exception):  # a key that may not delete leaves a few bytes behind
                    bucket.delete(key)
        raise ConwayError("The witness's bucket does not honour conditional writes, so it is not used")

    @staticmethod
    def _read(bucket: "S3Store", key: str) -> tuple[Vote | None, str | None]:
        try:
            found = bucket.get(key)
        except FileNotFoundError:
            return None, None
        etag = found.meta["e_tag"]
        return Vote(**json.loads(bytes(found.bytes()))), etag

    @staticmethod
    def _write(bucket: "S3Store", key: str, vote: Vote, etag: str | None, quotes: bool) -> bool:
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        mode: Any = "create" if etag is None else {"e_tag": etag if quotes else etag.strip('"')}
        try:
            bucket.put(key, json.dumps(vote._asdict()).encode(), mode=mode)
        except (AlreadyExistsError, PreconditionError):
            return False
        return True

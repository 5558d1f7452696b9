"""The connection: transactions, migrations, and masking of all that is written."""

import dataclasses
import json
import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Protocol, TypeVar, get_args, get_origin

from pydantic import BaseModel

from conway.errors import ConwayError
from conway.journal import faults
from conway.settings.home import Home, flush
from conway.util import locks

T = TypeVar("T")
APPLICATION_ID = 0x436F6E77


def migrations() -> list[str]:
    scripts = sorted(files("conway.journal").joinpath("migrations").iterdir(), key=lambda file: file.name)
    return [script.read_text(encoding="utf-8") for script in scripts]


class WriteGuard(Protocol):
    def before_write(self) -> None: ...
    def after_durable_write(self) -> None: ...


class Journal:
    """One connection a process. Threads take turns at it, which is quicker than SQLite's own polling lock."""

    def __init__(self, home: Home, mask: Callable[[str], str] = str, guard: WriteGuard | None = None) -> None:
        self.home = home
        self._mask = mask
        self._lock = threading.RLock()
        self._news = False
        self._replica_folder = str(home.path / "litestream")
        self._replicated = False
        self._guard = guard
        try:
            self._db = sqlite3.connect(
                home.journal, timeout=30, isolation_level=None, check_same_thread=False, cached_statements=512
            )
            self._db.row_factory = sqlite3.Row
            self._db.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON")
            self._share_log()
            self._migrate()
        except sqlite3.DatabaseError as error:
            raise ConwayError(f"Cannot open {home.journal}. {faults.describe(error)}") from None

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def freeze(self) -> None:
        """Shut every other thread out for good, before the process exits."""
        self._lock.acquire()

    @contextmanager
    def write(self, durable: bool = False) -> Iterator[None]:
        """A transaction, or a part of the enclosing one, which then decides `durable`.

        Every commit survives the death of the process. A durable one survives a power cut too.
        """
        with self._lock:
            if self._db.in_transaction:
                yield
                return
            if self._guard:
                self._guard.before_write()
            self._db.execute("BEGIN IMMEDIATE")
            try:
                yield
                self._share_log()
                self._db.commit()
            except BaseException:
                self._db.rollback()
                raise
            news, self._news = self._news, False
        if durable:
            # As `synchronous = FULL` would, but with the lock free, so that threads wait for the disk together.
            flush(Path(f"{self.home.journal}-wal"))
        if news:
            self.home.wake_worker()
        if durable and self._guard:
            self._guard.after_durable_write()

    def _share_log(self) -> None:
        """While Litestream follows a replica, and between its restarts, only it may checkpoint.

        Asked to sync, it can lose its lock on the log. It then skips what it had not read when the log is restarted.
        """
        if (replicated := os.access(self._replica_folder, os.F_OK)) != self._replicated:
            self._db.execute(f"PRAGMA wal_autocheckpoint = {0 if replicated else 1000}")
            self._replicated = replicated

    def announce(self) -> None:
        """Wake the cluster once this transaction commits. If the call is lost, the next tick makes up for it."""
        with self.write():
            self._news = True

    def rows(self, sql: str, *values: Any) -> list[sqlite3.Row]:
        stored = [self._stored(value) for value in values]
        with self._lock:
            return self._db.execute(sql, stored).fetchall()

    def value(self, sql: str, *values: Any) -> Any:
        rows = self.rows(sql, *values)
        return rows[0][0] if rows else None

    def all(self, kind: type[T], sql: str, *values: Any) -> list[T]:
        """Rows as instances of a dataclass whose fields are named after the columns."""
        rows = self.rows(sql, *values)
        if not rows:
            return []
        readers = _readers(kind, tuple(rows[0].keys()))  # type: ignore[arg-type]
        return [
            kind(*[row[at] if read is None or row[at] is None else read(row[at]) for at, read in readers])
            for row in rows
        ]

    def one(self, kind: type[T], sql: str, *values: Any) -> T | None:
        return next(iter(self.all(kind, sql, *values)), None)

    def run(self, sql: str, *values: Any) -> int:
        """Write, and return the number of rows changed."""
        return self._change(sql, values).rowcount

    def insert(self, table: str, /, **columns: Any) -> int:
        marks = ", ".join("?" * len(columns))
        sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})"
        return self._change(sql, columns.values()).lastrowid or 0

    def update(self, table: str, row_id: int, /, **columns: Any) -> None:
        assignments = ", ".join(f"{name} = ?" for name in columns)
        self.run(f"UPDATE {table} SET {assignments} WHERE id = ?", *columns.values(), row_id)

    def get(self, key: str, default: Any = None) -> Any:
        text = self.value("SELECT value FROM state WHERE key = ?", key)
        return default if text is None else json.loads(text)

    def put(self, key: str, value: Any, masked: bool = True) -> None:
        """Store a fact. Conway's own words need no mask, and one would garble them if they equal a password."""
        self.run("REPLACE INTO state VALUES (?, ?)", key, _Json(json.dumps(self._clean(value) if masked else value)))

    def delete(self, key: str) -> None:
        self.run("DELETE FROM state WHERE key = ?", key)

    def _change(self, sql: str, values: Iterable[Any]) -> sqlite3.Cursor:
        stored = [self._stored(value) for value in values]
        with self.write():
            return self._db.execute(sql, stored)

    def _stored(self, value: Any) -> Any:
        if value is None or type(value) in (int, float, bool):
            return value
        if isinstance(value, str):
            return str(value) if isinstance(value, _Json) else self._clean(value)
        if isinstance(value, BaseModel):
            value = value.model_dump(mode="json", exclude_defaults=True)
        value = self._clean(value)
        return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value

    def _clean(self, value: Any) -> Any:
        if isinstance(value, str):
            # JSON and argv can both deliver lone surrogates, which SQLite refuses.
            return self._mask(value if value.isascii() else value.encode(errors="replace").decode())
        if isinstance(value, dict):
            return {self._clean(key): self._clean(item) for key, item in value.items()}
        return [self._clean(item) for item in value] if isinstance(value, list) else value

    def _migrate(self) -> None:
        scripts = migrations()
        if not self._version(len(scripts)):
            faults.forget_damage(self.home)  # that was another journal's
        if self._version(len(scripts)) == len(scripts) and self.value("PRAGMA journal_mode") == "wal":
            return
        # Switching to WAL ignores the busy timeout, so two first runs take turns by a lock of their own.
        with locks.exclusive(self.home.run / "migrate.lock"):
            # Whatever runs steps on an older format is an earlier version, which a migration would silently break.
            # That does not hold for a copy that is being restored, which has no guard.
            if self._guard and 0 < self._version(len(scripts)) < len(scripts) and locks.some_runner_lives(self.home):
                raise ConwayError(
                    "An earlier version of Conway is still running here. Restart it: `conway service install`, "
                    "or `conway down` and `conway up`."
                )
            self._db.execute("PRAGMA journal_mode = WAL")
            for number in range(self._version(len(scripts)) + 1, len(scripts) + 1):
                self._db.executescript(
                    f"BEGIN IMMEDIATE; {scripts[number - 1]}\n"
                    f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {number}; COMMIT"
                )

    def _version(self, known: int) -> int:
        version, owner, tables = self.rows(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
        )[0]
        if version > known:
            raise ConwayError(
                f"{self.home.journal} is newer than this Conway: it has format {version}, "
                f"and this version knows up to {known}. Upgrade Conway."
            )
        if tables and owner != APPLICATION_ID:
            raise ConwayError(f"{self.home.journal} is not a Conway journal")
        return int(version)


class _Json(str):
    """Text that is already masked and encoded."""


@cache
def _readers(kind: Any, columns: tuple[str, ...]) -> list[tuple[int, Callable[[Any], Any] | None]]:
    """For each field, its column's position and what turns the stored value into it."""

    def reader(annotation: Any) -> Callable[[Any], Any] | None:
        if (container := get_origin(annotation)) in (list, dict):
            return lambda text: container() if text in ("[]", "{}") else json.loads(text)  # most are empty
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            # Each stage loads its task, and a long routine must not be parsed again each time.
            return lru_cache(256)(annotation.model_validate_json)
        return bool if bool in (annotation, *get_args(annotation)) else None

    return [(columns.index(field.name), reader(field.type)) for field in dataclasses.fields(kind)]

"""One SQLite file for each workdir, which holds its listings, what each step changed, and each file's content once.

Git is not used, since it keeps neither modes nor empty folders, and would act on what the model wrote.
"""

import hashlib
import json
import os
import resource
import shutil
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from conway.errors import Refused
from conway.execution.tree import UNREADABLE, Entry, Tree, open_file, scan
from conway.settings.home import Home, file_stamp, flush
from conway.util import locks

CHUNK = 1 << 20
MAX_LOG = 4_500_000  # bytes; SQLite has by then copied it to the store, but would never shrink it
STAYS_OPEN = 60.0  # seconds for which a connection waits for its store's next use
LATEST = "latest"  # the snapshot by which the next one knows the files that need not be read again
SCHEMA = """
PRAGMA auto_vacuum = FULL;
BEGIN;
CREATE TABLE chunks (digest TEXT PRIMARY KEY, data BLOB NOT NULL);
-- A tree with a base lists only how it differs from that one, which has none.
CREATE TABLE trees (digest TEXT PRIMARY KEY, base TEXT, body TEXT NOT NULL);
CREATE TABLE snapshots (name TEXT PRIMARY KEY, task TEXT, at REAL, tree TEXT, has_files INTEGER, hidden TEXT);
-- A step has the tree from before it while it runs, and its changes afterwards.
CREATE TABLE step_changes (
    id INTEGER PRIMARY KEY, task TEXT, step INTEGER, at REAL, tree TEXT, hidden TEXT, changes TEXT, unsure TEXT
);
PRAGMA user_version = 1;
COMMIT;
"""
Changes = dict[str, tuple[Entry | None, Entry | None]]  # by path: before and after
_idle: dict[object, tuple[sqlite3.Connection, float]] = {}  # with their last use, oldest first
_idle_lock = threading.Lock()
_recent: deque[tuple[str, Tree]] = deque(maxlen=3)  # since parsing a large listing takes as long as making it


@dataclass(frozen=True)
class Snapshot:
    tree: Tree
    digest: str
    at: float
    has_files: bool  # if not, it is only a listing
    hidden: frozenset[str] = frozenset()


@dataclass(frozen=True)
class StepChanges:
    step: int
    at: float
    changes: Changes
    hidden: list[str]
    unsure: set[str]  # the changes that may be the owner's, since the step's end was missed


def folder(home: Home) -> Path:
    return home.path / "snapshots"


@lru_cache(maxsize=1024)
def path_for(home: Home, workdir: Path) -> Path:
    return folder(home) / f"{_digest(bytes(workdir))}.db"


@contextmanager
def opened(home: Home, path: Path, durable: bool = True) -> Iterator["Store"]:
    """Open a store for one transaction. One that is left without a task is removed, and so is a damaged one.

    A durable store has a write-ahead log, so that a commit need not wait for the disk. It gets that only after its
    first transaction, which may be large and would be written twice.
    """
    with locks.exclusive(home.run / f"snapshots-{path.name[:2]}.lock"):
        try:
            with _connection(path, durable) as db:
                db.execute("BEGIN")
                yield (kept := Store(db))
                is_empty = not db.execute("SELECT 1 FROM snapshots UNION ALL SELECT 1 FROM step_changes").fetchone()
                db.commit()
                if kept.waits_for_disk or _log_size(path) > MAX_LOG:
                    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                if durable and not is_empty:
                    db.execute("PRAGMA journal_mode = WAL")
            if is_empty:
                _delete(path)
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                _delete(path)
            raise Refused(f"the snapshots in {path} cannot be used ({error})") from None


def flush_log(path: Path) -> None:
    """Put a store's latest transactions on the disk."""
    with suppress(OSError):  # with no log, they are there
        flush(Path(f"{path}-wal"))


def _log_size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return os.path.getsize(f"{path}-wal")
    return 0


def _delete(path: Path) -> None:
    for suffix in ("-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


@contextmanager
def _connection(path: Path, durable: bool) -> Iterator[sqlite3.Connection]:
    """Yield the connection from the store's last use, unless the file has changed since. A new one is slow at first."""
    key = path, durable, file_stamp(path)
    with _idle_lock:
        db, _ = _idle.pop(key, (None, 0))
    db = db or _connect(path, durable)
    try:
        yield db
    except BaseException:
        db.close()
        raise
    key = path, durable, file_stamp(path)
    with _idle_lock:
        _idle[key] = db, time.monotonic()
    close_idle()


def close_idle(after: float = STAYS_OPEN) -> None:
    """Close the connections that have waited for so many seconds, and the oldest if they hold too many open files."""
    stale_before, keep, surplus = time.monotonic() - after, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 32, []
    with _idle_lock:
        while _idle and (len(_idle) > keep or next(iter(_idle.values()))[1] < stale_before):
            surplus.append(_idle.pop(next(iter(_idle)))[0])
    for each in surplus:
        each.close()


def _connect(path: Path, durable: bool) -> sqlite3.Connection:
    path.parent.mkdir(exist_ok=True)
    db = sqlite3.connect(path, check_same_thread=False)
    db.execute(f"PRAGMA synchronous = {'NORMAL' if durable else 'OFF'}")
    db.execute("PRAGMA cache_size = -200")  # KiB
    if not db.execute("PRAGMA user_version").fetchone()[0]:
        db.executescript(SCHEMA)
    return db


class Store:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.waits_for_disk = False  # as it must once a file's content has been added or erased

    def capture(self, home: Home, workdir: Path, task: str, max_files: int, max_bytes: int) -> Snapshot:
        """Store the folder as it is. Only new and changed files are read, and none if the folder is too large."""
        at, last = time.time(), self.get(LATEST)
        tree = scan(home, workdir, max_files, last.tree if last else None, last.at if last else 0)
        if not tree.is_whole:
            return Snapshot(tree, "", at, has_files=False)
        entries = tree.entries
        unread = [path for path, entry in entries.items() if entry.content is None and entry.is_file]
        fits = sum(entry.size for entry in entries.values()) <= max_bytes
        fits = fits and sum(entries[path].size for path in unread) <= shutil.disk_usage(home.path).free // 4
        for path in unread if fits else ():
            entries[path] = entries[path]._replace(content=self._add_file(os.path.join(workdir, path)))
        now = Snapshot(tree, last.digest if last and last.tree == tree else self._add_tree(tree, last), at, fits)
        self.put(LATEST, task, now)
        return now

    def get(self, name: str) -> Snapshot | None:
        row = self._db.execute("SELECT tree, at, has_files, hidden FROM snapshots WHERE name = ?", [name]).fetchone()
        return row and Snapshot(self._tree(row[0]), row[0], row[1], bool(row[2]), frozenset(json.loads(row[3])))

    def put(self, name: str, task: str, snapshot: Snapshot) -> None:
        values = (name, task, snapshot.at, snapshot.digest, snapshot.has_files, json.dumps(sorted(snapshot.hidden)))
        self._db.execute("REPLACE INTO snapshots VALUES (?, ?, ?, ?, ?, ?)", values)
        self._drop_unused_trees()

    def names(self, task: str) -> list[str]:
        return [name for (name,) in self._db.execute("SELECT name FROM snapshots WHERE task = ?", [task])]

    def read(self, entry: Entry) -> Iterator[bytes]:
        for digest in (entry.content or "").split():
            yield self._db.execute("SELECT data FROM chunks WHERE digest = ?", [digest]).fetchone()[0]

    def open_step(self, task: str, step: int, before: Snapshot) -> None:
        """Begin a step's record. If it has waited for approval, that replaces the one from before the wait."""
        self._db.execute("DELETE FROM step_changes WHERE task = ? AND step = ? AND tree NOT NULL", (task, step))
        values = (task, step, before.at, before.digest, json.dumps(sorted(before.hidden)))
        self._db.execute("INSERT INTO step_changes (task, step, at, tree, hidden) VALUES (?, ?, ?, ?, ?)", values)

    def open_steps(self, task: str) -> dict[int, Snapshot]:
        sql = "SELECT step, tree, at FROM step_changes WHERE task = ? AND tree NOT NULL"
        rows = self._db.execute(sql, [task]).fetchall()
        return {step: Snapshot(self._tree(digest), digest, at, has_files=True) for step, digest, at in rows}

    def close_step(self, task: str, step: int, changes: Changes, unsure: list[str]) -> None:
        sql = (
            "UPDATE step_changes SET tree = NULL, changes = ?, unsure = ? WHERE task = ? AND step = ? AND tree NOT NULL"
        )
        self._db.execute(sql, (json.dumps(changes), json.dumps(unsure), task, step))
        self._drop_unused_trees()

    def closed_steps(self, task: str) -> list[StepChanges]:
        sql = "SELECT step, at, changes, hidden, unsure FROM step_changes WHERE task = ? AND tree IS NULL ORDER BY id"
        return [
            StepChanges(step, at, _changes(changes), json.loads(hidden), set(json.loads(unsure)))
            for step, at, changes, hidden, unsure in self._db.execute(sql, [task])
        ]

    def tasks_ended_before(self, moment: float) -> list[str]:
        sql = (
            "SELECT task FROM (SELECT task, at FROM snapshots UNION ALL SELECT task, at FROM step_changes) "
            "GROUP BY task HAVING max(at) < ?"
        )
        return [task for (task,) in self._db.execute(sql, [moment])]

    def remove(self, tasks: list[str]) -> None:
        """Remove all that only these tasks need, and overwrite its place in the file."""
        db, self.waits_for_disk = self._db, True
        db.execute("PRAGMA secure_delete = ON")
        for table in ("snapshots", "step_changes"):
            db.executemany(f"DELETE FROM {table} WHERE task = ?", [(task,) for task in tasks])
        for (digest,) in db.execute("SELECT digest FROM trees WHERE base NOT NULL").fetchall():  # so that no base stays
            db.execute(
                "UPDATE trees SET base = NULL, body = ? WHERE digest = ?",
                (json.dumps(vars(self._tree(digest))), digest),
            )
        self._drop_unused_trees()
        needed: set[str] = set()
        for (digest,) in db.execute("SELECT digest FROM trees").fetchall():
            needed.update(*((entry.content or "").split() for entry in self._tree(digest).entries.values()))
        for (text,) in db.execute("SELECT changes FROM step_changes WHERE changes NOT NULL"):
            needed.update(*((side.content or "").split() for pair in _changes(text).values() for side in pair if side))
        unused = [row for row in db.execute("SELECT digest FROM chunks") if row[0] not in needed]
        db.executemany("DELETE FROM chunks WHERE digest = ?", unused)

    def _add_file(self, path: str) -> str:
        digests, self.waits_for_disk = [], True
        try:
            with open_file(path) as file:
                while chunk := file.read(CHUNK):
                    digests.append(_digest(chunk))
                    self._db.execute("INSERT OR IGNORE INTO chunks VALUES (?, ?)", (digests[-1], chunk))
        except OSError:
            return UNREADABLE
        return " ".join(digests)

    def _add_tree(self, tree: Tree, last: Snapshot | None) -> str:
        base, entries = None, dict[str, Entry | None](tree.entries)
        if last:
            sql = "SELECT coalesce(base, digest) FROM trees WHERE digest = ?"
            old = self._tree(whole := self._db.execute(sql, [last.digest]).fetchone()[0]).entries
            differing = {path: entry for path, entry in entries.items() if old.get(path) != entry}
            differing |= dict.fromkeys(path for path in old if path not in entries)
            if len(differing) < len(entries) // 10:
                base, entries = whole, differing
        body = json.dumps(vars(tree) | {"entries": entries}, check_circular=False, separators=(",", ":"))
        digest = _digest(f"{base}{body}".encode())
        self._db.execute("INSERT OR IGNORE INTO trees VALUES (?, ?, ?)", (digest, base, body))
        _recent.append((digest, tree))
        return digest

    def _tree(self, digest: str) -> Tree:
        recent = dict(_recent.copy())
        if not (tree := recent.get(digest)):
            base, body = self._db.execute("SELECT base, body FROM trees WHERE digest = ?", [digest]).fetchone()
            found = json.loads(body)
            entries = (self._tree(base).entries if base else {}) | found.pop("entries")
            tree = Tree({path: Entry(*values) for path, values in entries.items() if values}, **found)
        if digest not in list(recent)[-1:]:
            _recent.append((digest, tree))
        return tree

    def _drop_unused_trees(self) -> None:
        used = "SELECT tree FROM snapshots UNION SELECT tree FROM step_changes WHERE tree NOT NULL"
        bases = f"SELECT base FROM trees WHERE base NOT NULL AND digest IN ({used})"
        self._db.execute(f"DELETE FROM trees WHERE digest NOT IN ({used} UNION {bases})")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _changes(text: str) -> Changes:
    return {path: (old and Entry(*old), new and Entry(*new)) for path, (old, new) in json.loads(text).items()}

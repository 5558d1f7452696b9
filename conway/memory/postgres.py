"""The journal's vectors in pgvector. It is only an index: whatever it lacks is copied from the journal again."""

import struct
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import sql

Blocks = Callable[[int], Iterator[tuple[int, list[int], Any]]]
RETRY_AFTER = 5


class Mirror:
    def __init__(self, url: str, model: str, blocks: Blocks) -> None:
        self._url, self._model, self._blocks = url, model, blocks
        self._connection: psycopg.Connection[Any] | None = None
        self._last = 0  # the goals up to this id are known to be there
        self._failed_at = -float(RETRY_AFTER)
        self.problem: str | None = None

    def nearest(self, query: list[float], limit: int) -> list[tuple[int, float]] | None:
        if time.monotonic() - self._failed_at > RETRY_AFTER and self.level():
            with self._guard():
                return (
                    self._db()
                    .execute(
                        "SELECT digest, 1 - (embedding <=> %(to)s::vector) FROM conway_vectors "
                        "ORDER BY embedding <=> %(to)s::vector LIMIT %(limit)s",
                        {"to": str(query), "limit": limit},
                    )
                    .fetchall()
                    if self._last
                    else []
                )
        return None

    def level(self, purge: bool = False) -> bool:
        """Copy the journal's vectors to PostgreSQL, and return whether that worked.

        The first call compares every row, and later ones add what is new.
        """
        with self._guard():
            db = self._db()
            self._last = last = 0 if purge else self._last
            with db.transaction():
                db.execute("SELECT pg_advisory_xact_lock(hashtext('conway_vectors'))")
                exists = db.execute("SELECT obj_description(to_regclass('conway_vectors'), 'pg_class')").fetchone()
                fresh = exists != (self._model,)
                last = 0 if fresh else last
                extra = set() if fresh or last else {row[0] for row in db.execute("SELECT digest FROM conway_vectors")}
                if fresh:
                    db.execute("DROP TABLE IF EXISTS conway_vectors")
                for end, digests, vectors in self._blocks(last):
                    if fresh and not last:
                        self._create(db, vectors.shape[1])
                    last = end
                    self._copy(db, [row for row in zip(digests, vectors, strict=True) if row[0] not in extra])
                    extra.difference_update(digests)
                if extra:
                    db.execute("DELETE FROM conway_vectors WHERE digest = ANY(%s)", [list(extra)])
                if fresh and last:  # far quicker after the rows than before them
                    db.execute("CREATE INDEX ON conway_vectors USING hnsw (embedding vector_cosine_ops)")
            self._last = last
            if purge and (last or not fresh):
                db.execute("VACUUM FULL conway_vectors")
            self.problem = None
        return self.problem is None

    def _create(self, db: psycopg.Connection[Any], dimensions: int) -> None:
        db.execute("CREATE EXTENSION IF NOT EXISTS vector")
        table = "CREATE TABLE conway_vectors (digest bigint PRIMARY KEY, embedding vector({}) NOT NULL)"
        db.execute(sql.SQL(table).format(dimensions))
        db.execute(sql.SQL("COMMENT ON TABLE conway_vectors IS {}").format(self._model))

    def _copy(self, db: psycopg.Connection[Any], rows: list[tuple[int, Any]]) -> None:
        if not rows:
            return
        # Another of Conway's processes may have added some of them since this one looked.
        db.execute("DELETE FROM conway_vectors WHERE digest = ANY(%s)", [[digest for digest, _ in rows]])
        with db.cursor().copy("COPY conway_vectors FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(["bigint", "bytea"])
            for digest, vector in rows:  # pgvector's binary form: the length, two spare bytes, the floats
                copy.write_row((digest, struct.pack(">HH", len(vector), 0) + vector.astype(">f4").tobytes()))

    def _db(self) -> psycopg.Connection[Any]:
        if self._connection is None:
            self._connection = psycopg.connect(
                self._url, autocommit=True, client_encoding="utf8", connect_timeout=2, tcp_user_timeout=5000
            )
            self._connection.execute("SET statement_timeout = '10min'; SET lock_timeout = '3s'")
            self._connection.execute("SET hnsw.ef_search = 200")
        return self._connection

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            self.problem = "The journal's own vectors serve meanwhile: " + str(error).strip().partition("\n")[0]
            if self._connection:
                self._connection.close()
            self._connection, self._last, self._failed_at = None, 0, time.monotonic()

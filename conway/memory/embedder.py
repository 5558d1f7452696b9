"""The child process that holds the embedding model and the vectors. It reads and writes lines of JSON."""

import json
import os
import select
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from conway.memory.postgres import Mirror

IDLE = 10  # seconds without a request after which it ends
NEAREST = 60
MAX_TOKENS = 256
USUAL = 0.75  # how much of what all goals have in common is taken out of a query
VECTORS = "SELECT id, digest, vector FROM memory_vectors JOIN memory_goals ON id = goal_id WHERE goal_id > ?"


def unit(vectors: NDArray[Any]) -> NDArray[np.float32]:
    floats = vectors.astype(np.float32)
    floats /= np.sqrt(np.einsum("...i,...i", floats, floats))[..., None] + 1e-9
    return floats


def decode(vectors: Sequence[bytes]) -> NDArray[np.float32]:
    return unit(np.frombuffer(b"".join(vectors), np.int8).reshape(len(vectors), -1))


@dataclass
class Space:
    journal: str
    folder: str
    model: str
    url: str | None

    def __post_init__(self) -> None:
        self._blocks: list[NDArray[np.float32]] = []
        self._digests: list[int] = []
        self._last = 0

    def download(self, files: list[str]) -> None:
        from huggingface_hub import hf_hub_download

        for name in files:
            hf_hub_download(self.model, name, local_dir=self.folder, token=False)

    def embed(self, texts: list[str]) -> list[str]:
        return [np.rint(v * 127 / np.abs(v).max()).astype(np.int8).tobytes().hex() for v in map(self._vector, texts)]

    def nearest(self, text: str) -> list[tuple[int, float]]:
        """Find the nearest goals, by digest. While PostgreSQL is away, the journal's own vectors serve."""
        query = unit(self._vector(text) - USUAL * self._usual())
        if self.postgres and (found := self.postgres.nearest(query.tolist(), NEAREST)) is not None:
            return found
        for last, digests, block in self.blocks(self._last):
            self._last = last
            self._digests += digests
            self._blocks.append(block)
        if not self._blocks:
            return []
        cosines = np.concatenate([block @ query for block in self._blocks])
        best = np.argpartition(-cosines, min(NEAREST, len(cosines) - 1))[:NEAREST]
        return [(self._digests[row], float(cosines[row])) for row in best]

    def _usual(self) -> NDArray[np.float32] | float:
        """The mean of recent goals. A goal close to it is close to any query, and would crowd out the right one."""
        rows = self._db.execute("SELECT vector FROM memory_vectors ORDER BY goal_id DESC LIMIT 500").fetchall()
        if not rows:
            return 0.0
        total: NDArray[np.float32] = decode([row[0] for row in rows]).sum(axis=0)
        return total / np.float32(len(rows) + 50)  # a few goals say little of what is usual

    def mirror(self, purge: bool) -> bool:
        return self.postgres is None or self.postgres.level(purge)

    def blocks(self, after: int) -> Iterator[tuple[int, list[int], NDArray[np.float32]]]:
        """The vectors of the goals past an id, each block with its last id and its digests."""
        while rows := self._db.execute(f"{VECTORS} ORDER BY goal_id LIMIT 4096", (after,)).fetchall():
            ids, digests, vectors = zip(*rows, strict=True)
            after = ids[-1]
            yield after, list(digests), decode(vectors)

    @cached_property
    def postgres(self) -> "Mirror | None":
        if not self.url:
            return None
        from conway.memory.postgres import Mirror

        return Mirror(self.url, self.model, self.blocks)

    @cached_property
    def _db(self) -> sqlite3.Connection:
        return sqlite3.connect(f"{Path(self.journal).as_uri()}?mode=ro", uri=True, timeout=30)

    @cached_property
    def _parts(self) -> tuple[Any, Any]:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        onnxruntime.disable_telemetry_events()
        tokenizer = Tokenizer.from_file(f"{self.folder}/tokenizer.json")
        tokenizer.padding = None
        tokenizer.truncation = Truncation(max_length=MAX_TOKENS)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        path = f"{self.folder}/onnx/model_quantized.onnx"
        return tokenizer.compile(), onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def _vector(self, text: str) -> NDArray[np.float32]:
        """Embed one text. In a batch, a quantised model's output would depend on the others."""
        tokenizer, session = self._parts
        ids = np.array([tokenizer.encode(text.encode(errors="replace").decode()).ids], np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        tokens = session.run(None, {given.name: known[given.name] for given in session.get_inputs()})[0]
        return unit(tokens[0].mean(axis=0))


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints is no reply
    os.nice(5)  # steps come first
    space = None
    while select.select([sys.stdin], [], [], IDLE)[0] and (line := sys.stdin.readline()):
        request = json.loads(line)
        if space != (asked := Space(**request["setup"])):
            space = asked
        assert space
        try:
            result = getattr(space, request["action"])(**request["values"])
            mirror = vars(space).get("postgres")
            reply = {"result": result, "postgres": mirror and mirror.problem}
        except Exception as error:  # the libraries share no base class
            reply = {"error": " ".join(f"{type(error).__name__}: {error}".split())[:300]}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()

"""The text of a reply that is still being written. It is a file, since nothing is lost if it goes."""

import time
from contextlib import suppress
from pathlib import Path

from conway.context import Runtime
from conway.models import carry
from conway.util.text import without_last_word

WRITE_EVERY = 0.03


class Draft:
    def __init__(self, rt: Runtime, task_id: int) -> None:
        self._rt, self._path, self._written_at = rt, _path(rt, task_id), 0.0

    def __enter__(self) -> "Draft":
        return self

    def __exit__(self, *error: object) -> None:
        self._path.unlink(missing_ok=True)

    def write(self, text: str) -> None:
        """Publish the text so far, up to its last whole word."""
        if time.monotonic() - self._written_at < WRITE_EVERY:
            return
        if shown := without_last_word(self._rt.mask(carry.without_thinking(text))).lstrip():
            self._written_at = time.monotonic()
            with suppress(OSError):  # a full disk must not lose the reply
                (partial := self._path.with_suffix(".new")).write_text(shown, errors="replace")
                partial.replace(self._path)


def read(rt: Runtime, task_id: int) -> str:
    try:
        return _path(rt, task_id).read_text()
    except FileNotFoundError:
        return ""


def _path(rt: Runtime, task_id: int) -> Path:
    return rt.home.run / f"draft-{task_id}"

"""Mask the passwords of a workdir's `.env` files in output. The files are hidden, but git's history may hold them."""

import io
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from conway.execution import credential_search
from conway.execution.credentials import MASK
from conway.settings.secrets import SECRET_NAME, SECRET_SHAPE, URL_PASSWORD


def mask(text: str, hidden: Iterable[Path]) -> str:
    """Mask each `NAME=value` of theirs that may be secret. The bare value stays, since it may be an ordinary word."""
    for path in hidden:
        with suppress(OSError):
            if path.name.lower().startswith(".env"):
                for name, assignment in _secret_assignments(path, path.stat().st_ctime_ns):
                    if name in text:
                        text = assignment.sub(rf"\1{MASK}", text)
    return text


@lru_cache(maxsize=256)
def _secret_assignments(path: Path, version: int) -> list[tuple[str, re.Pattern[str]]]:
    """`version` only keys the cache."""
    from dotenv.parser import parse_stream

    found = []
    for name, value, *_ in parse_stream(io.StringIO(credential_search.read(str(path)).decode(errors="replace"))):
        if not (name and value):
            continue
        if SECRET_NAME.search(name.upper()) or SECRET_SHAPE.search(value) or URL_PASSWORD.search(value):
            found.append((name, re.compile(rf"""({re.escape(name)} *= *['"]?){re.escape(value)}(?![^\s'"])""")))
    return found

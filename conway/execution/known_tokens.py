"""Tokens that it is no use to hide from a command: those that are committed, and those that the model wrote.

Most are a test's made-up values. Covering their files would keep the test from being run, changed or committed.
"""

import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from conway.execution import credential_search, credentials, repository
from conway.execution.workdir import unfit
from conway.settings.home import Home


def note(workdir: Path, text: str) -> None:
    """Record the tokens in text that the model wrote, or can read in full."""
    _known(workdir).update(text[start:end] for start, end in credentials.spans(text))


def are_all_known(home: Home, workdir: Path, path: Path, task: str) -> bool:
    """Return whether the file holds no other tokens. A package manager's settings never count."""
    if credentials.SETTINGS.search(str(path)):
        return False
    try:
        status = path.lstat()
        tokens = _tokens(path, status.st_ctime_ns, status.st_size)
    except OSError:
        return False
    if not tokens <= _known(workdir):
        _note_committed(home, workdir, path, task)
    return bool(tokens) and tokens <= _known(workdir)


@lru_cache(maxsize=10_000)
def _note_committed(home: Home, workdir: Path, path: Path, task: str) -> None:
    """`task` only keys the cache."""
    top = repository.nearest_top(path.parent)
    if top and not unfit(home, top) and (real := repository.at(top)):
        with suppress(repository.GitFailed):
            committed = real.git("cat-file", "blob", f"HEAD:{path.relative_to(top)}")
            _known(workdir).update(credentials.in_file(os.fsencode(committed)))


@lru_cache(maxsize=256)
def _known(workdir: Path) -> set[str]:
    return set()


@lru_cache(maxsize=1000)
def _tokens(path: Path, *version: int) -> set[str]:
    return credentials.in_file(credential_search.read(str(path)))

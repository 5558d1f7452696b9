"""Git's state at the start of the work, so that a check such as `git log -1 | grep` can fail before and pass after."""

import os
import shutil
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from conway.execution import git_settings, protect, repository, scratch
from conway.execution import workdir as workdirs
from conway.execution.git.private import FALLBACK_AUTHOR, Private
from conway.execution.repository import GitFailed, Repository, text_of
from conway.settings.home import Home


def around(home: Home, workdir: Path) -> Repository | None:
    """Return the repository that the workdir is a subfolder of. One of the home directory does not count."""
    top = repository.nearest_top(workdir)
    return repository.at(top) if top and top != workdir and not workdirs.unfit(home, top) else None


def copies(home: Home, workdir: Path, view: protect.View, parent: Path) -> list[Private]:
    """Return an up-to-date private copy, below `parent`, of each repository in or around the workdir."""
    found = [around(home, workdir), *(repository.at(path.parent) for path in sorted(view.gits))]
    made = []
    for real in filter(None, found):
        with suppress(GitFailed):  # git is missing or cannot read it, and it stays closed
            (copy := Private(real, parent)).refresh(workdir, [*view.hidden, *view.masked])
            made.append(copy)
    return made


def author() -> str:
    """Return git settings with the owner's name and mail."""
    settings = os.path.expanduser("~/.gitconfig")
    return _author(settings, text_of(Path(settings)), time.monotonic() // 60)


@lru_cache(maxsize=1)
def _author(*version: object) -> str:
    pairs: git_settings.Pairs = []
    with suppress(GitFailed):
        pairs = git_settings.parse(repository.git("config", "--list", "-z", cwd=Path("/")))
    return git_settings.plain([*FALLBACK_AUTHOR, *(pair for pair in pairs if pair[0].startswith(("user.", "init.")))])


def save(home: Home, workdir: Path, snapshot: str) -> None:
    """Keep git's state beside a snapshot of the files, unless that is done."""
    if not (kept := scratch.place(home, f"git {snapshot}")).exists():
        kept.mkdir(parents=True)
        if protect.search(home, workdir).gits or around(home, workdir):
            copies(home, workdir, protect.view(home, workdir), kept)


def restore(home: Home, workdir: Path, view: protect.View, snapshot: str | None, parent: Path) -> list[Private]:
    """Return copies for a check, as they were at a snapshot. With none saved, they are as they are now."""
    now = copies(home, workdir, view, parent)
    if not snapshot or not (kept := scratch.place(home, f"git {snapshot}")).exists():
        return now
    then = [copy for copy in now if (kept / copy.name / "git").exists()]
    for copy in then:
        shutil.rmtree(copy.folder)
        shutil.copytree(kept / copy.name / "git", copy.folder)
    return then

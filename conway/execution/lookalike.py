"""Folders that git takes for a repository though they are not named `.git`: bare ones, and those made to look so.

Git run in such a folder, even by a shell's prompt, obeys its settings and hooks.
"""

import os
from contextlib import suppress
from pathlib import Path

from conway.execution import git_settings
from conway.execution.repository import GitFailed, git, text_of

PARTS = frozenset({"head", "objects", "refs", "commondir", "config", "config.worktree", "hooks"})


def is_one(folder: Path, adding: str = "") -> bool:
    """`adding` is the name of an entry that it is about to get."""

    def has(name: str) -> bool:
        return name.lower() == adding.lower() or os.path.lexists(f"{folder}/{name}")

    return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))


def stamp(folder: Path) -> str:
    """Return what changes whenever its place, its settings or its hooks do."""
    found = [str(folder)]
    for each in (folder, folder / _common(folder)):
        for path in (each / "config", each / "config.worktree", each / "commondir", each / "hooks", *_hooks(each)):
            with suppress(OSError, ValueError):
                found += [str(path.lstat().st_ctime_ns), str(path.stat().st_ctime_ns)]
    return " ".join(found)


def disarm(folder: Path) -> str | None:
    """Rename its HEAD, unless it has only plain settings and no hooks. Return a note for the model if that was done."""
    if not _can_run_programs(folder):
        return None
    names = (f"HEAD.disabled{number or ''}" for number in range(len(os.listdir(folder))))
    name = next(name for name in names if not os.path.lexists(folder / name))
    folder.chmod(folder.stat().st_mode | 0o700)
    (folder / "HEAD").rename(folder / name)
    return (
        f"{folder}/HEAD was renamed to {name}: git on the host would take that folder for a repository, and obey its "
        "settings or hooks. Keep such a repository in $TMPDIR. If the owner wants it here, use "
        "host: true, which asks them."
    )


def _common(folder: Path) -> str:
    return text_of(path).rstrip("\r\n") if os.path.isfile(path := folder / "commondir") else ""


def _hooks(folder: Path) -> list[Path]:
    with suppress(OSError, ValueError):
        return sorted(path for path in (folder / "hooks").iterdir() if path.suffix != ".sample")
    return []


def _can_run_programs(folder: Path) -> bool:
    hooks, settings = folder / "hooks", folder / "config"
    if os.path.lexists(folder / "commondir") or hooks.is_symlink() or settings.is_symlink() or _hooks(folder):
        return True
    if hooks.exists() and not os.access(hooks, os.R_OK):  # git needs only to enter it
        return True
    if not settings.is_file():
        return False
    try:
        listing = git("config", "--file", str(settings), "--no-includes", "--list", "-z", cwd=Path("/"))
    except GitFailed:
        return True
    return not all(git_settings.is_harmless(*pair) for pair in git_settings.parse(listing))

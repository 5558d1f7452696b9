"""Make a `.git` that a command created, by `git init`, `git clone` or by hand, safe for git on the host."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from conway.execution import git_settings, scratch
from conway.execution.repository import GitFailed, git, text_of

DATA = frozenset({"HEAD", "objects", "refs", "packed-refs", "logs", "shallow"})


def adopt(path: Path, set_aside: Path, lenders: dict[str, str]) -> str | None:
    """Keep only its history, its plain settings and the owner's usual hooks. Return a note on what else it had.

    The rest is moved to `set_aside`, in case it was the owner who made it while the command ran.
    `lenders` gives the real place of each folder of objects that the sandbox had, which a clone may borrow from.
    """
    set_aside.mkdir(parents=True)
    if path.is_symlink() or not path.is_dir():
        if path.is_file():
            shutil.copy(path, set_aside, follow_symlinks=False)
        path.unlink()
        return f"{path} was removed: a command may not make a .git that points elsewhere, as a new worktree does."
    scratch.keep_plain_files(path)
    pairs: git_settings.Pairs = []
    with suppress(GitFailed):
        listing = git("config", "--file", str(path / "config"), "--no-includes", "--list", "-z", cwd=Path("/"))
        pairs = git_settings.parse(listing)
    for entry in list(path.iterdir()):
        if entry.name not in DATA | {"index"}:
            shutil.move(entry, set_aside)
    lost = _put_back_usual_hooks(set_aside / "hooks", path / "hooks")
    lost += [key for key, value in pairs if not git_settings.is_harmless(key, value)]
    if (path / "objects").is_dir():
        borrowed = [lenders[line] for line in text_of(path / "objects/info/alternates").split("\n") if line in lenders]
        scratch.remove(path / "objects/info")
        if borrowed:
            (path / "objects/info").mkdir()
            (path / "objects/info/alternates").write_bytes(os.fsencode("\n".join(borrowed) + "\n"))
    (path / "config").write_bytes(os.fsencode(git_settings.plain(pairs)))
    _rebuild_index(path)
    if not lost:
        return None
    return (
        f"The new repository {path.parent} lost {len(lost)} of its hooks and settings, which git on the host would "
        f"obey. If the owner made it and not this command, tell them that those are in {set_aside}."
    )


def _put_back_usual_hooks(set_aside: Path, hooks: Path) -> list[str]:
    """Keep the hooks that git's template gives to each clone of the owner's. Return the names of the others."""
    names = [hook.name for hook in set_aside.glob("*") if hook.suffix != ".sample"]
    if not names:
        return []
    with tempfile.TemporaryDirectory() as fresh, suppress(GitFailed):
        template = {name: value for name, value in os.environ.items() if name == "GIT_TEMPLATE_DIR"}
        git("init", "-q", "--bare", cwd=Path(fresh), env=template)
        for usual in Path(fresh, "hooks").glob("*"):
            if usual.name in names and text_of(usual) == text_of(set_aside / usual.name) and not usual.is_dir():
                hooks.mkdir(exist_ok=True)
                shutil.copy(usual, hooks, follow_symlinks=False)
                names.remove(usual.name)
    return names


def _rebuild_index(path: Path) -> None:
    """Have git check each path in the index, and leave submodules out."""
    env, entries = {"GIT_DIR": str(path), "GIT_WORK_TREE": str(path)}, list[str]()
    with suppress(GitFailed):
        entries = git("ls-files", "--stage", "-z", cwd=path, env=env).split("\0")[:-1]
    scratch.remove(path / "index")
    if kept := "".join(f"{entry}\0" for entry in entries if not entry.startswith("160000")):
        with suppress(GitFailed):
            git("update-index", "-z", "--index-info", cwd=path, stdin=kept, env=env)

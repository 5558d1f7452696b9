"""A repository on the host, and git's plumbing run on it with no hook and no network."""

import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from conway.errors import Refused
from conway.execution.git_settings import Pairs, parse

INERT = ("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c", "protocol.allow=never")
MERGE_FILES = ("MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "CHERRY_PICK_HEAD", "REVERT_HEAD")


class GitFailed(Refused):
    pass


def git(*args: str, cwd: Path, stdin: str = "", env: Mapping[str, str] = {}) -> str:
    inherited = {name: value for name, value in os.environ.items() if name[:4] != "GIT_" or name[:10] == "GIT_CONFIG"}
    try:
        done = subprocess.run(
            ["git", *INERT, *args], cwd=cwd, env=inherited | dict(env), input=os.fsencode(stdin), capture_output=True,
            timeout=600,
        )  # fmt: skip
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise GitFailed(f"git {args[0]}: {error}") from None
    if done.returncode:
        raise GitFailed(f"git {args[0]}: {done.stderr.decode(errors='replace').strip()[-500:]}")
    return os.fsdecode(done.stdout)


def text_of(path: Path) -> str:
    """Return a file's text, or nothing if there is no such file."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


@dataclass(frozen=True)
class Repository:
    top: Path  # the folder that holds `.git`
    own: Path  # HEAD and the index
    common: Path  # objects, refs and settings, which worktrees share

    def git(self, *args: str, stdin: str = "", env: Mapping[str, str] = {}) -> str:
        # It is kept away from the real files, on which git would run the filters that their attributes name.
        places = {"GIT_DIR": str(self.own), "GIT_WORK_TREE": str(self.own)}
        return git(*args, cwd=self.own, stdin=stdin, env=places | dict(env))

    def refs(self) -> dict[str, str]:
        lines = self.git("for-each-ref", "--format=%(refname) %(objectname)").split("\n")[:-1]
        return {name: target for name, _, target in (line.partition(" ") for line in lines)}

    def staged(self, index: Path) -> set[str]:
        """Return an index's entries, as `MODE OBJECT STAGE<tab>PATH`."""
        return set(self.git("ls-files", "--stage", "-z", env={"GIT_INDEX_FILE": str(index)}).split("\0")[:-1])

    def settings(self) -> Pairs:
        return parse(self.git("config", "--list", "-z"))

    def programs(self, pairs: Pairs) -> list[Path]:
        """Return what the owner's settings make git run, or read as more settings, outside `.git`."""
        paths = list((self.common / "hooks").glob("*"))
        for key, value in pairs:
            if key in ("core.hookspath", "core.fsmonitor") and value not in ("true", "false"):
                # Husky's hooks in .husky/_ run the scripts beside that folder.
                paths.append(self.top / os.path.expanduser(value).removesuffix("/_"))
            elif re.fullmatch(r"include(if\..*)?\.path", key):
                paths.append(self.common / os.path.expanduser(value))
        outside = [path for path in map(Path.resolve, paths) if not path.is_relative_to(self.common)]
        return outside if ".git" in self.common.parts else [*outside, self.common]  # as a worktree's bare repository

    def borrowed(self) -> list[Path]:
        """Return the object folders of other repositories that this one relies on."""
        folders = [self.common / "objects"]
        for folder in folders:
            others = [(folder / line).resolve() for line in text_of(folder / "info/alternates").splitlines()]
            folders += [other for other in others if other not in folders and (other / "pack").is_dir()]
        return folders[1:]


def nearest_top(path: Path) -> Path | None:
    """Return the first folder, from this one upwards, that has an entry named `.git`."""
    folder = str(path)
    while not os.path.lexists(f"{folder}/.git"):
        if not folder:
            return None
        folder = folder.rpartition("/")[0]
    return Path(folder or "/")


def at(top: Path) -> Repository | None:
    """Return the repository whose `.git` is in this folder, if it is a whole one."""
    own = top / ".git"
    if own.is_symlink():
        return None
    if own.is_file():
        own = (top / text_of(own).removeprefix("gitdir:").strip()).resolve()
    common = (own / text_of(own / "commondir").strip()).resolve()
    is_whole = (own / "HEAD").is_file() and (common / "objects").is_dir() and (common / "refs").is_dir()
    return Repository(top, own, common) if is_whole and not (common / "reftable").exists() else None


def stamp(own: Path, common: Path) -> list[str]:
    """Return what changes whenever the refs, the index or the settings do. Git replaces such files by renaming."""
    paths = [f"{own}/{name}" for name in ("HEAD", "index", *MERGE_FILES)]
    paths += [f"{common}/{name}" for name in ("packed-refs", "config", "logs/refs/stash", "shallow")]
    if not (common / "refs").is_symlink():
        paths += [f"{folder}/{name}" for folder, _, names in os.walk(common / "refs") for name in names]
    found = []
    for path in sorted(paths):
        try:
            status = os.lstat(path)
        except OSError:
            continue
        found.append(f"{path} {status.st_ino} {status.st_ctime_ns} {status.st_size}")
    return found

"""List a workdir: its files, links and folders, and git's refs, without following a link or running a program."""

import os
import re
import stat
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from conway.execution import protect, repository
from conway.settings.home import Home

CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"})
REBUILT = CACHES | protect.PACKAGES
CACHE_TAG = "CACHEDIR.TAG"  # cargo, uv and others put it in a folder that they can make again
GIT_STORES = frozenset({"objects", "lfs", "reftable"})
KEPT_REFS = "/refs/conway/kept/"  # the commits that the model's git would otherwise have lost
REF = 0  # the mode of a ref or a HEAD, which may be a file or a line of packed-refs
LEFT_OUT = "left out"  # the content of a folder that is not looked into
UNREADABLE = "unreadable"
PACKED_REF = re.compile(r"^([0-9a-f]{40,64}) (refs(?:/[^\s/.\0][^\s/\0]*)+)$", re.M)
MAX_PACKED_REFS = 50_000_000  # bytes
FINE_TICK, COARSE_TICK = 20_000_000, 2_000_000_000  # of a file clock, in nanoseconds

Items = dict[str, os.DirEntry[str]]


class Entry(NamedTuple):
    mode: int
    size: int = 0
    modified: int = 0
    changed: int = 0  # the ctime, which no program can set
    content: str | None = None  # a link's target, a ref's value, or a file's digests if it is stored

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)


@dataclass
class Tree:
    """Paths are relative to the workdir. Those of a git folder outside it are absolute."""

    entries: dict[str, Entry] = field(default_factory=dict)  # a folder comes before its content
    git_folder: str = ".git"  # it has the workdir's HEAD and index
    common_folder: str = ".git"  # it has the refs, and differs for a linked worktree
    is_whole: bool = True

    def git_root(self, path: str) -> str | None:
        """Return the git folder that a path is in."""
        if path.startswith("/"):
            return self.common_folder
        before, found, _ = f"/{path}/".partition("/.git/")
        return f"{before}/.git"[1:] if found else None


def is_same(one: Entry | None, other: Entry | None) -> bool:
    if one is None or other is None:
        return one is other
    if one.is_file and not {one.content, other.content}.isdisjoint((None, UNREADABLE)):
        return one[:4] == other[:4]
    return one.mode == other.mode and (one.is_folder or one.content == other.content)


def is_stored(entry: Entry) -> bool:
    return entry.is_file and entry.content not in (None, UNREADABLE)


def ref_name(git_root: str, path: str) -> str | None:
    """Return a path's name as a ref, such as `refs/heads/main`, if it is one."""
    _, found, name = path.removeprefix(git_root).partition("/refs/")
    return f"refs/{name}" if found else None


def is_within(path: str, folders: Container[str]) -> bool:
    while path and path not in folders:
        path = path.rpartition("/")[0]
    return bool(path)


def listed_as(workdir: Path, path: Path) -> str | None:
    """Return the name of a real path in a listing, or None if it is in a folder that is left out."""
    name = path.relative_to(workdir)
    for folder in name.parents[:-1]:
        if folder.name.lower() in REBUILT or os.path.lexists(workdir / folder / CACHE_TAG):
            return None
    return str(name)


def open_file(path: str) -> BinaryIO:
    """Open a file for reading, unless it has become a link. A named pipe in its place reads as empty."""
    return open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")


def scan(home: Home, workdir: Path, limit: int, known: Tree | None = None, read_at: float = 0) -> Tree:
    """List a folder. A subfolder that `known` looked into is not left out for a tag that was put there since.

    If the files of `known` were read, at `read_at`, those that have not changed keep their content.
    """
    tree = Tree({}, *_git_folders(home, workdir))
    earlier = known.entries if known else {}
    add = partial(_add, tree, earlier, int(read_at * 1e9))
    folders, top = [""], str(workdir)
    if tree.common_folder.startswith("/"):
        tree.entries[tree.common_folder] = Entry(stat.S_IFDIR | 0o700)
        folders.append(tree.common_folder)
    while folders and tree.is_whole:
        folder, handle = folders.pop(), None
        path = folder if folder.startswith("/") else f"{top}/{folder}"
        try:
            handle = os.open(path, os.O_RDONLY | os.O_DIRECTORY)  # then no `stat` has to look up a whole path
            with os.scandir(handle) as found:
                listing = {item.name: item for item in found}
            if root := tree.git_root(folder):
                folders += _add_git(tree, partial(add, folder, path), folder, path, folder.removeprefix(root), listing)
            elif folder and CACHE_TAG in listing and (folder not in earlier or earlier[folder].content == LEFT_OUT):
                tree.entries[folder] = tree.entries[folder]._replace(content=LEFT_OUT)
            else:
                folders += add(folder, path, listing, REBUILT)
        except OSError:
            if folder:
                tree.entries[folder] = tree.entries[folder]._replace(content=UNREADABLE)
        finally:
            if handle is not None:
                os.close(handle)
        tree.is_whole = len(tree.entries) <= limit
    return tree


def _add(
    tree: Tree,
    earlier: dict[str, Entry],
    read_at: int,
    folder: str,
    path: str,
    listing: Items,
    left_out: Container[str],
) -> list[str]:
    """Add a folder's entries, and return the subfolders to look into."""
    prefix, entries, subfolders = folder and f"{folder}/", tree.entries, []
    for name, item in listing.items():
        try:
            found = item.stat(follow_symlinks=False)
        except FileNotFoundError:
            continue
        mode, inner = found.st_mode, prefix + name
        if stat.S_ISREG(mode):
            old, now = earlier.get(inner), (mode, found.st_size, found.st_mtime_ns, changed := found.st_ctime_ns)
            # Only if it was older than a tick of its clock when it was read would a change since then show.
            is_settled = changed < read_at - (FINE_TICK if changed % 10**7 else COARSE_TICK)
            entries[inner] = old if old and is_settled and old[:4] == now else Entry(*now)
        elif stat.S_ISLNK(mode):
            entries[inner] = Entry(mode, content=os.readlink(f"{path}/{name}"))
        elif not stat.S_ISDIR(mode):
            entries[inner] = Entry(mode)
        elif name in left_out:
            entries[inner] = Entry(mode, content=LEFT_OUT)
        else:
            entries[inner] = Entry(mode)
            subfolders.append(inner)
    return subfolders


def _add_git(
    tree: Tree, add: Callable[[Items, Container[str]], list[str]], folder: str, path: str, inner: str, listing: Items
) -> list[str]:
    """Add a folder of git's. Objects and reflogs stay out, so that no undo loses a commit; the stash's list is in."""
    in_refs = "/refs/" in f"{inner}/"
    if inner.endswith(("/logs", "/logs/refs")) and "/refs/" not in inner:
        return add({name: listing[name] for name in ("refs", "stash") if name in listing}, ())
    packed = None if in_refs else listing.pop("packed-refs", None)
    subfolders = add(listing, () if in_refs else GIT_STORES)
    if packed:
        for value, name in PACKED_REF.findall(_text(f"{path}/packed-refs", MAX_PACKED_REFS)):
            tree.entries[f"{folder}/{name}"] = Entry(REF, content=value)  # a loose one is listed later, and wins
    for name, item in listing.items():
        if (in_refs or name == "HEAD") and item.is_file(follow_symlinks=False):
            tree.entries[f"{folder}/{name}"] = Entry(REF, content=_text(f"{path}/{name}", 1000))
    return subfolders


def _text(path: str | Path, limit: int) -> str:
    with suppress(OSError), open_file(str(path)) as file:
        return os.fsdecode(file.read(limit)).strip()
    return ""


def _git_folders(home: Home, workdir: Path) -> tuple[str, str]:
    """Find the repository of a subfolder or a linked worktree.

    The model can write a `.git` file that points anywhere, so the repository must point back at it.
    """
    top, usual = repository.nearest_top(workdir), (".git", ".git")
    if not top or any(workdir.is_relative_to(end) and end.is_relative_to(top) for end in (home.work, Path.home())):
        return usual
    if (found := top / ".git").is_symlink():
        return usual
    if found.is_dir():
        return usual if top == workdir else (str(found), str(found))
    with suppress(ValueError):
        own = Path(os.path.realpath(top / _text(found, 4096).removeprefix("gitdir: ")))
        points_back = os.path.realpath(own / _text(own / "gitdir", 4096)) == str(found)
        if points_back and own.parent.name == "worktrees" and not own.is_relative_to(workdir):
            return str(own), str(own.parent.parent)
    return usual

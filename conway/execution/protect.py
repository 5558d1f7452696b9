"""Find what a command must not see or change in a workdir, at any depth: credentials, sockets and `.git`."""

import os
import re
import stat
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from conway.errors import Refused
from conway.execution import credential_search, credentials, known_tokens
from conway.execution.folder_watch import FolderWatch, Watches
from conway.execution.workdir import is_hidden, is_read_only
from conway.settings.home import Home

SETTLES_IN = 2.0  # seconds in a tick of the coarsest file clock: a second change within one leaves the same time
# Installed packages are vast and hold none of the owner's keys, so they are not searched for files to hide.
PACKAGES = frozenset({"node_modules", "site-packages", "__pycache__"})
WATCHED_FROM = 200  # files and folders
KEY_FOLDERS = (".ssh", ".gnupg", ".aws", ".azure", ".kube", ".config/gcloud", ".config/gh")
MAY_BE_KEY = re.compile(r"\.(pem|key)$", re.I)


@dataclass(eq=False)
class Listing:
    subfolders: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)
    frozen: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    heads: list[str] = field(default_factory=list)  # the folder itself, if it has an entry named HEAD
    named: list[str] | None = None  # the files whose names suggest a credential, once that is asked
    # What a search of its files found. It is kept only while a watch would tell of a change to one.
    is_watched: bool = False
    holding: list[str] | None = None


class View(NamedTuple):
    hidden: set[Path]  # shown as empty
    masked: set[Path]  # shown with their credentials masked
    gits: set[Path]  # each entry named `.git`
    frozen: set[Path]  # what those stand for, links followed
    heads: Sequence[str] = ()  # the other folders that may be repositories


class Found(NamedTuple):
    hidden: list[str]  # a folder that cannot be searched is hidden whole
    gits: list[str]
    heads: list[str]


_watches: Watches[Listing] = Watches()


def hidden(home: Home, workdir: Path) -> set[Path]:
    return _targets(workdir, _found(_readable_listings(home, workdir)).hidden)


def view(home: Home, workdir: Path, task: str = "", revealed: Sequence[str] = ()) -> View:
    """Search the workdir as it is now. What is committed is looked up anew for each `task`."""
    found = _found(listings := _readable_listings(home, workdir))
    masked = set(map(Path, _holding(listings)))
    masked = {path for path in masked if not any(fnmatch(str(path.relative_to(workdir)), glob) for glob in revealed)}
    masked = {path for path in masked if not known_tokens.are_all_known(home, workdir, path, task)}
    gits = found.gits
    return View(_targets(workdir, found.hidden), masked, set(map(Path, gits)), _targets(workdir, gits), found.heads)


def in_readable(home: Home, folder: Path, revealed: Sequence[str]) -> set[Path]:
    """Return what to hide in a folder of `sandbox.read`: sockets, keys, and settings with a token.

    Such a folder holds programs and may be vast, so only files whose names suggest a credential are read.
    """
    if not folder.is_dir():
        return set()
    found = _found(listings := _walk(home, folder))
    for listing in listings:
        if listing.named is None:
            listing.named = [
                path for path in listing.files if credentials.SETTINGS.search(path) or MAY_BE_KEY.search(path)
            ]
    named = [*(path for listing in listings for path in listing.named or ()), *(f"{git}/config" for git in found.gits)]
    paths = _targets(
        folder, [*found.hidden, *credential_search.holding(named), *(f"{folder}/{name}" for name in KEY_FOLDERS)]
    )
    globs = [os.path.expanduser(glob) for glob in revealed]
    return {path for path in paths if not any(fnmatch(str(path), glob) for glob in globs)}


def _readable_listings(home: Home, workdir: Path) -> list[Listing]:
    try:
        listings = _walk(home, workdir)
    except OSError as error:
        raise Refused(f"The workdir cannot be searched for files to hide: {error}") from None
    if listings and str(workdir) in listings[0].hidden:
        raise Refused(f"The workdir {workdir} cannot be read")
    return listings


def _holding(listings: list[Listing]) -> set[str]:
    """Return the files with a credential."""
    unsearched = [listing for listing in listings if listing.holding is None]
    found = credential_search.holding(path for listing in unsearched for path in listing.files)
    if len(unsearched) < len(listings) and any(map(_has_other_names, found)):  # a watch tells only of the name used
        unsearched, found = listings, credential_search.holding(path for listing in listings for path in listing.files)
    for listing in unsearched:
        if listing.is_watched:
            listing.holding = [path for path in listing.files if path in found]
    return found.union(path for listing in listings if listing.holding for path in listing.holding)


def _has_other_names(path: str) -> bool:
    with suppress(OSError):
        return os.lstat(path).st_nlink > 1
    return False


def _targets(workdir: Path, names: Iterable[str]) -> set[Path]:
    """A link stands for its target, if that is in the workdir."""
    paths = {Path(os.path.realpath(name)) for name in names}
    return {path for path in paths if workdir in path.parents and os.path.exists(path)}


def search(home: Home, workdir: Path, in_packages: bool = False) -> Found:
    return _found(_walk(home, workdir, in_packages))


def _found(listings: list[Listing]) -> Found:
    notable = [each for each in listings if each.hidden or each.frozen or each.heads]
    return Found(
        [path for each in notable for path in each.hidden],
        [path for each in notable for path in each.frozen],
        [path for each in notable for path in each.heads],
    )


def _walk(home: Home, top: Path, in_packages: bool = False) -> list[Listing]:
    """Return the listing of each folder, beginning with `top`."""
    folders, listings, own_disk = [str(top)], [], os.stat(home.path).st_dev
    with _watches.of(str(top)) as watch:
        known = watch.known if watch else {}
        for folder in folders:
            if listing := known.get(folder) or _look(folder, own_disk, watch):
                listings.append(listing)
                folders += listing.subfolders
                if in_packages:
                    folders += listing.packages
    if not watch and sum(1 + len(listing.files) for listing in listings) > WATCHED_FROM and _watches.start(str(top)):
        return _walk(home, top, in_packages) if top.is_dir() else []
    return listings


def _look(folder: str, own_disk: int, watch: FolderWatch[Listing] | None) -> Listing | None:
    try:
        is_watched = watch and watch.add(folder, os.stat(folder).st_dev)
        # The dot fails in a folder that may be listed but not entered, where nothing could be covered.
        found = os.stat(f"{folder}/.")
        # A folder's ctime moves with each new name in it, but a network or FUSE mount may not keep to that.
        steady = found.st_dev == own_disk and found.st_ctime < time.time() - SETTLES_IN
        listing = _remembered(folder, (found.st_ino, found.st_ctime_ns)) if steady else _list(folder)
    except FileNotFoundError:
        return None
    except PermissionError:
        return Listing(hidden=[folder])
    if watch and is_watched:
        listing = watch.known[folder] = replace(listing, is_watched=True)
    return listing


@lru_cache(maxsize=30_000)
def _remembered(folder: str, version: tuple[int, int]) -> Listing:
    """`version` only keys the cache."""
    return _list(folder)


def _list(folder: str) -> Listing:
    listing = Listing()
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.lower() == "head":
                listing.heads = [folder]
            if is_hidden(entry.name) or _is_socket(entry):
                listing.hidden.append(entry.path)
            elif is_read_only(entry.name):
                listing.frozen.append(entry.path)
            elif entry.is_dir(follow_symlinks=False):
                (listing.packages if entry.name in PACKAGES else listing.subfolders).append(entry.path)
            elif entry.is_file(follow_symlinks=False):
                listing.files.append(entry.path)
    return listing


def _is_socket(entry: os.DirEntry[str]) -> bool:
    # The listing itself tells files and folders apart, which spares nearly every `lstat`.
    if not (entry.is_file(follow_symlinks=False) or entry.is_dir(follow_symlinks=False)):
        with suppress(FileNotFoundError):
            return stat.S_ISSOCK(os.lstat(entry).st_mode)
    return False

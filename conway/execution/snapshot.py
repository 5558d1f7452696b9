"""Snapshots of a workdir, taken around each step that writes. Checks, `diff` and `undo` all rest on them.

Call these only while no command runs in the folder, since one could swap a folder for a link in mid-copy.
"""

import os
import re
import shutil
import stat
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from conway.errors import Refused
from conway.execution import planted, protect, pulse, scratch, snapshot_store
from conway.execution.git import start as git_start
from conway.execution.snapshot_store import LATEST, Changes, Snapshot, Store
from conway.execution.tree import CACHES, KEPT_REFS, LEFT_OUT, REF, Entry, Tree, is_same, is_stored, is_within, scan
from conway.execution.workdir import is_read_only
from conway.settings.home import Home

MAX_FILES = 100_000
MAX_LISTED = 1_000_000  # after a step, so that even one which made too many files can be undone
MAX_BYTES = 1_000_000_000
KEPT_DAYS = 7
WITH_PACKAGES = "+packages"  # after a snapshot's name: its copy also gets the packages installed since

_copying: dict[tuple[Path, str], object] = {}
_flushing = ThreadPoolExecutor(1, "snapshot")


@dataclass(frozen=True)
class Copy:
    path: Path
    shared: list[str]  # installed packages and git's folders, which it borrows from the workdir
    is_tasks: bool = False  # the task's next copy will be in the same folder, so its sandbox may serve again

    @property
    def packages(self) -> list[str]:
        """Return what it borrows, less git's folders."""
        return [name for name in self.shared if not any(map(is_read_only, Path(name).parts))]


def store(home: Home, workdir: Path) -> AbstractContextManager[Store]:
    path = snapshot_store.path_for(home, workdir)
    return snapshot_store.opened(home, path, durable=not home.is_work_folder(workdir))


def warm(home: Home, workdir: Path, task: str) -> None:
    """Store and search the files in the background, so that the first write has only to look for changes."""

    def capture() -> None:
        with suppress(Refused, OSError), store(home, workdir) as kept:
            kept.capture(home, workdir, task, MAX_FILES, MAX_BYTES)
        with suppress(Refused):
            protect.view(home, workdir)

    threading.Thread(target=capture, daemon=True, name="snapshot").start()


def take(home: Home, workdir: Path, task: str, name: str | None, step: int | None) -> str | None:
    """Keep the folder as it is now, under a name, or as it is before a step. Return why that cannot be done."""
    try:
        with store(home, workdir) as kept:
            now = kept.capture(home, workdir, task, MAX_FILES, MAX_BYTES)
            if not now.tree.is_whole:
                return f"it has more than {MAX_FILES:,} files"
            now = replace(now, hidden=hidden(home, workdir))
            close_missed_steps(kept, home, workdir, task, now.tree, lambda other: other != step)
            if name:
                kept.put(name, task, now)
                _drop_git(home, name)  # from before a wait
                git_start.save(home, workdir, name)
            if not now.has_files:
                return f"it holds more than {MAX_BYTES / 1e9:g} GB, or more than a quarter of the free disk"
            if step:
                kept.open_step(task, step, now)
    except (Refused, OSError) as error:
        return str(error)
    if not home.is_work_folder(workdir):  # or a power cut could keep the step's changes and lose its record
        _flushing.submit(snapshot_store.flush_log, snapshot_store.path_for(home, workdir))
    return None


def record(home: Home, workdir: Path, task: str, step: int, finds_urls: bool = False) -> list[str] | None:
    """Note what a step has changed. What changes between two steps is the owner's.

    With `finds_urls`, return the paths to which it added a URL, or None if its changes are not known.
    """
    with store(home, workdir) as kept:
        with_urls = None
        if (before := kept.open_steps(task).get(step)) and (now := current(kept, home, workdir, task)).is_whole:
            kept.close_step(task, step, changed := _between(before.tree, now), unsure=[])
            with_urls = planted.in_changes(kept, now, changed) if finds_urls else None
        kept.waits_for_disk = False  # after a power cut, the step would only count as interrupted
    pulse.path(home, step).unlink(missing_ok=True)
    return with_urls


def added_urls(home: Home, workdir: Path, task: str, step: int) -> list[str] | None:
    """Return the paths to which an interrupted step may have added a URL, or None if its changes are not known."""
    with store(home, workdir) as kept:
        has_record = step in kept.open_steps(task) or any(each.step == step for each in kept.closed_steps(task))
        if not (has_record and (now := current(kept, home, workdir, task)).is_whole):
            return None
        close_missed_steps(kept, home, workdir, task, now, lambda other: other == step)
        records = [each for each in kept.closed_steps(task) if each.step == step]
        return [path for each in records for path in planted.in_changes(kept, now, each.changes)]


def current(kept: Store, home: Home, workdir: Path, task: str) -> Tree:
    return kept.capture(home, workdir, task, MAX_LISTED, MAX_BYTES).tree


def close_missed_steps(
    kept: Store, home: Home, workdir: Path, task: str, now: Tree, is_over: Callable[[int], bool]
) -> None:
    """Record the steps that were interrupted. What changed after one had stopped may be the owner's."""
    for step, before in kept.open_steps(task).items():
        if is_over(step):
            found, end = _between(before.tree, now), pulse.stopped_at(home, step, before.at)
            present = [path for path, (_, after) in found.items() if after]  # to put back the others loses nothing
            unsure = [path for path in present if not _changed_within(workdir, path, found, before.at, end)]
            kept.close_step(task, step, found, unsure)


def _changed_within(workdir: Path, path: str, changed: Changes, start: float, end: float) -> bool:
    """Return whether a path took its present form between two times. Its folder may have been moved there later."""
    try:
        at = os.lstat(workdir / path).st_ctime
    except OSError:  # a packed ref
        return False
    parent = os.path.dirname(path)
    depends_on_parent = parent in changed or (at < start and parent not in ("", "/"))
    return at <= end and (not depends_on_parent or _changed_within(workdir, parent, changed, start, end))


def _between(before: Tree, after: Tree) -> Changes:
    old, new = before.entries, after.entries
    differing = [path for path, entry in new.items() if old.get(path) is not entry] + list(old.keys() - new.keys())
    foreign = _of_other_worktrees(before) if any(map(before.git_root, differing)) else set()
    same_repository = before.common_folder == after.common_folder
    return {
        path: (old.get(path), new.get(path))
        for path in differing
        if not is_same(old.get(path), new.get(path))
        and not is_within(path, foreign)
        and (same_repository or not path.startswith("/"))
    }


def _of_other_worktrees(tree: Tree) -> set[str]:
    """Return the state and the branches of the repository's other worktrees, where others may be at work."""
    common, found = tree.common_folder, set[str]()
    for path, entry in tree.entries.items():
        head = re.fullmatch(rf"({re.escape(common)}(/worktrees/[^/]+)?)/HEAD", path) if entry.mode == REF else None
        if head and head[1] != tree.git_folder:
            found |= {head[1]} if head[2] else {path, f"{common}/index"}
            found.add(f"{common}/{(entry.content or '').removeprefix('ref: ')}")
    return found


def hidden(home: Home, workdir: Path) -> frozenset[str]:
    """Return the paths that the model may not see."""
    paths = protect.hidden(home, workdir)
    return frozenset(str(path.relative_to(workdir) if path.is_relative_to(workdir) else path) for path in paths)


def has_files(home: Home, workdir: Path, name: str) -> bool:
    with store(home, workdir) as kept:
        return bool((found := kept.get(name)) and found.has_files)


def changes(home: Home, workdir: Path, name: str) -> dict[str, str] | None:
    """Return what was added, changed or removed since a snapshot, as far as the model can see. None if unknown."""
    with store(home, workdir) as kept:
        before = kept.get(name)
    if not (before and (now := scan(home, workdir, MAX_FILES, before.tree)).is_whole):
        return None
    found, unseen = {}, before.hidden | hidden(home, workdir)
    for path in sorted(before.tree.entries.keys() | now.entries.keys()):
        old, new = before.tree.entries.get(path), now.entries.get(path)
        if old == new or (old and new and (old[:3] == new[:3] if old.is_file else is_same(old, new))):
            continue
        entry = new or old
        assert entry
        is_gits = now.git_root(path) and (entry.mode != REF or KEPT_REFS in path)
        if not (is_gits or (entry.is_folder and entry.content == LEFT_OUT) or is_within(path, unseen)):
            found[path] = "changed" if old and new else "added" if new else "removed"
    return found


@contextmanager
def throwaway(home: Home, workdir: Path, name: str | None, task: str | None = None) -> Iterator[Copy | None]:
    """Copy a snapshot, or with no name the folder as it is. Yield None if the folder is too large."""
    with ExitStack() as stack:
        try:
            empty = stack.enter_context(_empty_copy(home, workdir, task))
            with store(home, workdir) as kept:
                found = kept.get(name.removesuffix(WITH_PACKAGES)) if name else _listing(kept, home, workdir)
                copy = None
                if found and found.has_files:
                    found = replace(found, hidden=found.hidden | hidden(home, workdir))
                    lent = _new_packages(home, workdir, found) if name and name.endswith(WITH_PACKAGES) else []
                    copy = _copy(kept, replace(found, hidden=found.hidden | set(lent)), workdir, empty)
                    copy.shared.extend(lent)
        except OSError as error:
            raise Refused(f"The workdir could not be copied for the check: {error}") from None
        if name and not copy:
            raise Refused("The snapshot of the workdir is gone")
        yield copy


@contextmanager
def _empty_copy(home: Home, workdir: Path, task: str | None) -> Iterator[Copy]:
    """Yield the task's own folder for copies, or a temporary one while another check is in that."""
    mine = object()
    if task and _copying.setdefault((home.path, task), mine) is mine:
        folder = scratch.place(home, task) / "copy" / workdir.name
        try:
            scratch.empty(folder)
            yield Copy(folder, [], is_tasks=True)
        finally:
            with suppress(OSError):
                scratch.empty(folder)
            del _copying[home.path, task]
    else:
        (parent := home.work / ".copies").mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as temporary:
            (folder := Path(temporary, workdir.name)).mkdir()
            yield Copy(folder, [])


def new_packages(home: Home, workdir: Path, name: str) -> list[str]:
    with store(home, workdir) as kept:
        return _new_packages(home, workdir, found) if (found := kept.get(name)) else []


def _new_packages(home: Home, workdir: Path, start: Snapshot) -> list[str]:
    """Return the node_modules and virtual environments that were made or added to since, in folders that were there."""
    old, now = start.tree.entries, scan(home, workdir, MAX_FILES, start.tree).entries
    return [
        path
        for path, entry in now.items()
        if entry.is_folder
        and ((parent := os.path.dirname(path)) == "" or (parent in old and old[parent].is_folder))
        and (os.path.basename(path) == "node_modules" or _is_environment(workdir, path, now))
        and (path not in old or _was_added_to(workdir / path, start.at))
        and not is_within(path, start.hidden)
    ]


def _is_environment(workdir: Path, path: str, entries: dict[str, Entry]) -> bool:
    marker = f"{path}/pyvenv.cfg"
    return marker in entries or (entries[path].content == LEFT_OUT and os.path.exists(workdir / marker))


def _was_added_to(packages: Path, since: float) -> bool:
    return any(folder.lstat().st_ctime > since for folder in (packages, *packages.glob("lib/*/site-packages")))


def _listing(kept: Store, home: Home, workdir: Path) -> Snapshot:
    last = kept.get(LATEST)
    tree = scan(home, workdir, MAX_FILES, last.tree if last else None)
    room = min(MAX_BYTES, shutil.disk_usage(home.path).free // 4)
    return Snapshot(tree, "", time.time(), tree.is_whole and sum(entry.size for entry in tree.entries.values()) <= room)


def _copy(kept: Store, source: Snapshot, workdir: Path, copy: Copy) -> Copy:
    folders = []
    for path, entry in source.tree.entries.items():
        root, target = source.tree.git_root(path), f"{copy.path}/{path}"
        if path.startswith("/") or (root and root != path) or (source.hidden and is_within(path, source.hidden)):
            continue
        if entry.is_folder and (root or entry.content == LEFT_OUT):
            live = workdir / path  # a link may have taken its place since the snapshot
            if live.name not in CACHES and live.resolve() == live and live.is_dir():
                copy.shared.append(path)
        elif entry.is_folder:
            os.mkdir(target)
            folders.append((target, entry.mode))
        elif stat.S_ISLNK(entry.mode):
            os.symlink(entry.content or "", target)
        elif entry.is_file and entry.content is None:
            with suppress(FileNotFoundError, PermissionError):  # no command could have read it either
                shutil.copy2(f"{workdir}/{path}", target, follow_symlinks=False)
        elif is_stored(entry):
            with open(target, "xb") as file:
                file.writelines(kept.read(entry))
            os.chmod(target, stat.S_IMODE(entry.mode))
            os.utime(target, ns=(entry.modified, entry.modified))
    for target, mode in reversed(folders):
        os.chmod(target, stat.S_IMODE(mode))
    return copy


def set_aside(home: Home, task: str) -> Path:
    """Return the folder for the versions of files that an undo replaced, or could not put back."""
    return snapshot_store.folder(home) / f"undo-{task}"


def forget(home: Home, workdir: Path, task: str) -> None:
    shutil.rmtree(set_aside(home, task), ignore_errors=True)
    if snapshot_store.path_for(home, workdir).exists():
        with store(home, workdir) as kept:
            for name in kept.names(task):
                _drop_git(home, name)
            kept.remove([task])


def _drop_git(home: Home, name: str) -> None:
    scratch.remove(scratch.place(home, f"git {name}"))


def prune(home: Home) -> None:
    """Remove old snapshots, and the copies that a crash left behind. It looks once an hour."""
    stamp, now = home.run / "pruned", time.time()
    if stamp.exists() and stamp.stat().st_mtime > now - 3600:
        return
    stamp.touch()
    for parent, days in ((snapshot_store.folder(home), KEPT_DAYS), (home.work / ".copies", 1)):
        for path in parent.glob("*"):
            with suppress(FileNotFoundError, Refused):
                if path.suffix == ".db":
                    with snapshot_store.opened(home, path) as kept:
                        if old := kept.tasks_ended_before(now - days * 86400):
                            kept.remove(old)
                elif path.stat().st_mtime < now - days * 86400:
                    if path.name.startswith(pulse.PREFIX):
                        path.unlink()
                    shutil.rmtree(path, ignore_errors=True)
    snapshot_store.close_idle(after=0)  # it has just opened every one

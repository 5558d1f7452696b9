"""Take back a task's changes to a workdir.

The model may have planted hooks and links there. So this runs no program, not even git, and reaches each path from
the top, one folder at a time, without following a link.
"""

import math
import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from conway.execution import snapshot, task_changes
from conway.execution import workdir as workdirs
from conway.execution.snapshot_store import Store
from conway.execution.task_changes import Change, TaskChanges, matches, ref_value
from conway.execution.tree import CACHES, KEPT_REFS, LEFT_OUT, REF, UNREADABLE, Entry, is_stored, is_within, ref_name
from conway.settings.load import Config

RUN_CACHES = (".cache", ".vite", ".vite-temp")  # in node_modules
OWNERS = "you have changed it since"
UNSURE = "it changed after a step was interrupted, so the change may be yours"
MIXED = "you changed it while the task ran, so it is back at your version, which has the task's earlier edits"


def undo(
    config: Config, workdir: Path, task: str, steps: list[int], ended_at: float = math.inf
) -> dict[str, Any] | None:
    """Put back what the task changed and the owner has not. Return what was done, or None if there is no record.

    What changed after `ended_at` in a folder that no snapshot looks into is the owner's.
    """
    with snapshot.store(config.home, workdir) as kept:
        if not (found := task_changes.collect(kept, config, workdir, task, steps)):
            return None
        undoing = _Undo(kept, workdir, found, snapshot.set_aside(config.home, task))
        while undoing.unlock_folders():
            undoing.now = snapshot.current(kept, config.home, workdir, task).entries
        return undoing.run(ended_at)


def _is_changed_after(top: Path, moment: float) -> bool:
    """Return whether a file in a folder is newer. Running the packages fills caches, which are no change."""
    for folder, below, files in os.walk(top) if top.resolve() == top else ():
        below[:] = [name for name in below if name not in CACHES and name not in RUN_CACHES]
        with suppress(OSError):
            if any(os.lstat(f"{folder}/{name}").st_ctime > moment for name in files):
                return True
    return False


class _Undo:
    def __init__(self, kept: Store, workdir: Path, found: TaskChanges, aside: Path) -> None:
        self._kept, self._workdir, self._aside, self._found = kept, workdir, aside, found
        self._tree, self._changes = found.now, found.by_path
        self.now = found.now.entries
        self._unlocked: set[str] = set()
        self._in_use: set[str] = set()
        self._conflicts: dict[str, str] = {}

    def unlock_folders(self) -> bool:
        """Open the folders whose rights the task took away, and return whether there were any."""
        count = len(self._unlocked)
        for path, change in self._changes.items():
            now = self.now.get(path)
            if now and now.is_folder and ~now.mode & stat.S_IRWXU and self._is(path, change.after):
                with suppress(OSError):
                    self._chmod(path, now.mode | stat.S_IRWXU)
                    self._unlocked.add(path)
        return len(self._unlocked) > count

    def run(self, ended_at: float) -> dict[str, Any]:
        pending = self._without_packages_in_use(self._plan(), ended_at)
        done = []
        for path in reversed(pending):
            with self._noting_failure(path):
                self._clear(path, self._changes[path])
        for path in pending:
            if path not in self._conflicts:
                with self._noting_failure(path):
                    self._put_back(path, self._changes[path].before)
                    done.append(path)
        for path in reversed(done):
            if (before := self._changes[path].before) and before.is_folder:
                with self._noting_failure(path):
                    self._chmod(path, before.mode)
        self._conflicts |= {path: MIXED for path in done if self._changes[path].is_mixed}
        for path in self._conflicts:
            self._set_aside("before", path, self._changes[path].before)
        return {
            "files": [path for path in done if not self._tree.git_root(path)],
            "refs": [self._describe_ref(path) for path in done if self._is_ref(path) and KEPT_REFS not in path],
            "conflicts": {path: why for path, why in sorted(self._conflicts.items()) if self._matters(path)},
            "rebuild": self._to_rebuild(),
            "aside": str(self._aside) if self._aside.exists() else None,
        }

    def _plan(self) -> list[str]:
        """Return the paths to put back, each folder before its content, and note the conflicts."""
        pending = []
        for path, change in self._changes.items():
            if self._is(path, change.before) and path not in self._unlocked:
                continue
            if not (self._is(path, change.after) or path in self._unlocked):
                self._conflicts[path] = OWNERS
            elif not change.is_sure:
                self._conflicts[path] = UNSURE
            elif change.before and not self._can_restore(path, change.before):
                if self._tree.git_root(path) or change.before.content != LEFT_OUT:
                    self._conflicts[path] = "the snapshot does not hold it"
            else:
                pending.append(path)
        self._keep_possible_originals(pending)
        self._keep_repositories_in_use(pending)
        new_repositories = {path for path in self._changes if self._is_new_repository(path)}
        keeps_commits = any(map(self._is_ref, self._conflicts))
        return [
            path
            for path in pending
            if path not in self._conflicts
            and not (keeps_commits and KEPT_REFS in path)
            and not is_within(path.rpartition("/")[0], new_repositories)  # each goes or stays whole
            and (path in new_repositories or not self._is_new_git_subfolder(path))
        ]

    def _without_packages_in_use(self, pending: list[str], ended_at: float) -> list[str]:
        """Keep a new package folder or virtual environment whole if the owner has changed it, as no copy is kept."""
        in_use = set()
        for path in pending:
            change, live = self._changes[path], self._workdir / path
            is_unlisted = change.after and change.after.content == LEFT_OUT and not self._tree.git_root(path)
            if is_unlisted and live.name not in CACHES and _is_changed_after(live, ended_at):
                above = [str(folder) for folder in Path(path).parents if f"{folder}/pyvenv.cfg" in pending]
                in_use.add(above[0] if above else path)
        self._conflicts |= dict.fromkeys(in_use.intersection(pending), OWNERS)
        self._in_use = in_use
        return [path for path in pending if not is_within(path, in_use)]

    def _can_restore(self, path: str, entry: Entry) -> bool:
        if entry.is_folder:
            return entry.content is None or bool((now := self.now.get(path)) and now.is_folder)
        return is_stored(entry) or entry.mode == REF or stat.S_ISLNK(entry.mode)

    def _keep_possible_originals(self, pending: list[str]) -> None:
        """If something that the snapshot lacks is gone, it may only have been moved, and be among what was added."""
        lost = [self._changes[path].before for path in self._conflicts if path not in self.now]
        if any(entry and entry.content in (LEFT_OUT, UNREADABLE) for entry in lost):
            for path in pending:
                if self._is_new_repository(path) or (path in self.now and self.now[path].content == UNREADABLE):
                    self._conflicts[path] = "it may be the only copy of what the task moved"

    def _keep_repositories_in_use(self, pending: list[str]) -> None:
        """Keep a new repository that the owner has used, and keep HEAD, its branch and the index together."""
        for root in filter(self._is_new_repository, pending):
            for path, entry in self.now.items():
                is_owners = path in self._conflicts or path not in self._changes
                if is_owners and path.startswith(f"{root}/") and not entry.is_folder:
                    self._conflicts[root] = OWNERS
        for head, entry in self.now.items():
            if entry.mode == REF and head.endswith("/HEAD"):
                folder = head.removesuffix("/HEAD")
                common = re.sub(r"/worktrees/[^/]+$", "", folder)
                branch = f"{common}/{ref_value(entry)}"
                has_switched = head not in self._changes and branch in pending and not self._changes[branch].before
                had_commits = any(path.startswith(f"{common}/refs/heads/") and path != branch for path in self.now)
                if head in self._conflicts or branch in self._conflicts or (has_switched and had_commits):
                    for path in {head, branch, f"{folder}/index"}.intersection(pending):
                        self._conflicts[path] = "you have worked on this branch since"

    def _clear(self, path: str, change: Change) -> None:
        """Remove what the task left at a path, unless the earlier version can simply take its place."""
        now, before = self.now.get(path), change.before
        self._set_aside("after", path, now)
        if now is None or (before and before.is_folder == now.is_folder):
            return
        if now.mode == REF:
            self._remove_packed(path)
        with suppress(FileNotFoundError), self._parent(path) as (folder, name):
            if not now.is_folder:
                os.unlink(name, dir_fd=folder)
            elif (change.after and change.after.content) or self._is_new_repository(path):
                shutil.rmtree(name, dir_fd=folder)
            else:
                for cache in CACHES:
                    if f"{path}/{cache}" in self.now:
                        shutil.rmtree(f"{name}/{cache}", ignore_errors=True, dir_fd=folder)
                os.rmdir(name, dir_fd=folder)

    def _put_back(self, path: str, entry: Entry | None) -> None:
        if entry is None:
            return
        if entry.mode == REF:
            self._write(path, [os.fsencode(f"{entry.content}\n")], 0o644)
        elif entry.is_file:
            self._write(path, self._kept.read(entry), entry.mode)
        else:
            with self._parent(path, create=True) as (folder, name):
                if not entry.is_folder:
                    os.symlink(entry.content or "", draft := f".undo-{uuid.uuid4().hex}", dir_fd=folder)
                    os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
                elif not ((now := self.now.get(path)) and now.is_folder):
                    os.mkdir(name, 0o700, dir_fd=folder)

    def _write(self, path: str, chunks: Iterable[bytes], mode: int) -> None:
        """Replace a file by a new one, which leaves alone any other name that it has. In git's folder, take its lock.

        The file gets the present time, so that a build tool sees that it has changed.
        """
        with self._parent(path, create=True) as (folder, name):
            draft = f"{name}.lock" if self._tree.git_root(path) else f".undo-{uuid.uuid4().hex}"
            handle = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            try:
                with open(handle, "wb") as file:
                    file.writelines(chunks)
                    os.fchmod(handle, stat.S_IMODE(mode))
                if path not in self.now and not path.endswith("/packed-refs"):
                    with suppress(FileNotFoundError):
                        os.lstat(name, dir_fd=folder)
                        raise FileExistsError(0, "something else is there now")
                os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                os.unlink(draft, dir_fd=folder)
                raise

    def _remove_packed(self, path: str) -> None:
        if not (ref := ref_name(self._tree.git_root(path) or "", path)):
            return
        packed = f"{path.removesuffix(ref)}packed-refs"
        with suppress(FileNotFoundError), self._parent(packed) as (folder, name):
            with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
                text = file.read() or b""
            if (rest := re.sub(rb"(?m)^\w+ " + re.escape(os.fsencode(ref)) + rb"\n(\^\w+\n)?", b"", text)) != text:
                self._write(packed, [rest], 0o644)

    def _chmod(self, path: str, mode: int) -> None:
        with self._parent(path) as (folder, name):
            if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
                os.chmod(name, stat.S_IMODE(mode), dir_fd=folder)

    def _set_aside(self, side: str, path: str, entry: Entry | None) -> None:
        """Keep a version of a file for the owner, who may have saved it while a command of the task's ran."""
        if entry and is_stored(entry) and not self._tree.git_root(path):
            target = self._aside / side / path
            with suppress(FileExistsError, NotADirectoryError, IsADirectoryError):  # from an earlier undo
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    file.writelines(self._kept.read(entry))

    def _to_rebuild(self) -> list[str]:
        """Return the folders outside the snapshot that have changed. A cache, which could hold code, is removed."""
        found = []
        for path, change in self._changes.items():
            if change.before and change.before.content == LEFT_OUT and path not in self.now:
                found.append(path)
        for path, entry in self.now.items():
            if entry.content == LEFT_OUT and entry.is_folder and not self._tree.git_root(path):
                if is_within(path, self._in_use):
                    continue
                live = self._workdir / path
                if live.resolve() == live and live.is_dir() and workdirs.changed_since(live, self._found.began_at):
                    found.append(path)
                    with suppress(OSError), self._parent(path) as (folder, name):
                        if name in CACHES:
                            shutil.rmtree(name, dir_fd=folder)
        return [path for path in found if path.rpartition("/")[2] not in CACHES and not self._tree.git_root(path)]

    @contextmanager
    def _parent(self, path: str, create: bool = False) -> Iterator[tuple[int, str]]:
        """Open the folder that holds a path, and yield it with the path's last part."""
        top = self._tree.common_folder if path.startswith("/") else str(self._workdir)
        if path.startswith("/") and not path.startswith(f"{top}/"):
            raise OSError(0, "the workdir is no longer part of that repository")
        *parts, name = (path.removeprefix(f"{top}/") if path.startswith("/") else path).split("/")
        flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
        folder = os.open(top, flags)
        try:
            for part in parts:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(part, dir_fd=folder)
                folder, above = os.open(part, flags, dir_fd=folder), folder
                os.close(above)
            yield folder, name
        finally:
            os.close(folder)

    @contextmanager
    def _noting_failure(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._conflicts[path] = (error.strerror or str(error)).lower()

    def _is(self, path: str, entry: Entry | None) -> bool:
        return matches(self._kept, self._tree, path, self.now.get(path), entry)

    def _is_ref(self, path: str) -> bool:
        change = self._changes[path]
        return any(side and side.mode == REF for side in (change.before, change.after))

    def _is_new_repository(self, path: str) -> bool:
        return self._tree.git_root(path) == path and self._is_new_git_subfolder(path)

    def _is_new_git_subfolder(self, path: str) -> bool:
        change = self._changes[path]
        return bool(self._tree.git_root(path) and change.after and change.after.is_folder and not change.before)

    def _matters(self, path: str) -> bool:
        """Git rewrites these at each commit or fetch."""
        return not (self._tree.git_root(path) and path.endswith(("/COMMIT_EDITMSG", "_HEAD")))

    def _describe_ref(self, path: str) -> str:
        change, name = self._changes[path], ref_name(self._tree.git_root(path) or "", path) or "HEAD"
        return f"{name} (it was {ref_value(change.after)})"

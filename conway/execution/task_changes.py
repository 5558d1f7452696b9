"""All that a task's steps changed in a workdir, and that as a diff."""

import difflib
import stat
import struct
from dataclasses import dataclass
from pathlib import Path

from conway.errors import Refused
from conway.execution import credentials, files, snapshot
from conway.execution.snapshot_store import Store
from conway.execution.tree import CACHES, KEPT_REFS, LEFT_OUT, REF, Entry, Tree, is_same, is_stored, is_within, ref_name
from conway.execution.workdir import is_hidden
from conway.settings.load import Config

MAX_COMPARED = 500_000  # bytes of a file whose lines are shown
MAX_DIFF = 300_000  # characters, after which files are only named


@dataclass(frozen=True)
class Change:
    before: Entry | None
    after: Entry | None
    is_sure: bool = True  # if not, it may be the owner's
    is_mixed: bool = False  # the owner changed it between two of the task's steps, and `before` is their version


@dataclass(frozen=True)
class TaskChanges:
    by_path: dict[str, Change]
    now: Tree
    hidden: set[str]
    began_at: float


def collect(kept: Store, config: Config, workdir: Path, task: str, steps: list[int]) -> TaskChanges | None:
    """Join the changes of the steps that ran, or return None if there is no record of any."""
    now = snapshot.current(kept, config.home, workdir, task)
    if not now.is_whole:
        raise Refused(f"{workdir} has more than {snapshot.MAX_LISTED:,} files")
    snapshot.close_missed_steps(kept, config.home, workdir, task, now, lambda step: step in steps)
    if not (recorded := [each for each in kept.closed_steps(task) if each.step in steps]):
        return None
    found: dict[str, Change] = {}
    for each in recorded:
        for path, (before, after) in each.changes.items():
            earlier, is_sure = found.get(path), path not in each.unsure
            if earlier and earlier.is_sure and matches(kept, now, path, earlier.after, before):
                found[path] = Change(earlier.before, after, is_sure, earlier.is_mixed)
            else:
                is_mixed = bool(earlier and not matches(kept, now, path, earlier.before, before))
                found[path] = Change(before, after, is_sure, is_mixed)
    left = {path: it for path, it in sorted(found.items()) if not matches(kept, now, path, it.before, it.after)}
    return TaskChanges(left, now, {path for each in recorded for path in each.hidden}, recorded[0].at)


def matches(kept: Store, tree: Tree, path: str, one: Entry | None, other: Entry | None) -> bool:
    """Compare two states of a path. Even `git status` rewrites the index, so there only what is staged counts."""
    if is_same(one, other):
        return True
    if not (path.endswith("/index") and tree.git_root(path) and one and other and is_stored(one) and is_stored(other)):
        return False
    first, second = (staged(b"".join(kept.read(entry))) for entry in (one, other))
    return first is not None and first == second


def staged(index: bytes) -> list[bytes] | None:
    """Return the mode, object, flags and name of each entry of git's index, or None if it cannot be parsed."""
    try:
        signature, version, count = struct.unpack_from(">4sII", index)
        found, start = [], 12
        for _ in range(count):
            (flags,) = struct.unpack_from(">H", index, start + 60)
            name_at = start + (64 if flags & 0x4000 else 62)
            end = index.index(b"\0", name_at + (version == 4))  # there, a name begins with a number
            found.append(index[start + 24 : start + 28] + index[start + 40 : end])
            start = end + 1 if version == 4 else start + (end - start + 8) // 8 * 8
    except (struct.error, ValueError):
        return None
    return found if signature == b"DIRC" else None


def diff(config: Config, workdir: Path, task: str, steps: list[int]) -> str | None:
    """Return the task's changes as a unified diff. Of a file that is hidden from the model it gives only the name."""
    with snapshot.store(config.home, workdir) as kept:
        if not (found := collect(kept, config, workdir, task, steps)):
            return None
        hidden = found.hidden | snapshot.hidden(config.home, workdir)
        parts, room = [], MAX_DIFF
        for path, change in found.by_path.items():
            if heading := _heading(found.now, path, change):
                is_secret = is_within(path, hidden) or any(map(is_hidden, path.split("/")))
                lines = "" if is_secret or room <= 0 else _lines(kept, config, path, change)
                if len(lines) > room:
                    lines = ""
                parts.append(f"{heading}\n{lines}")
                room -= len(lines)
    return "".join(parts).removesuffix("\n")


def _heading(tree: Tree, path: str, change: Change) -> str | None:
    before, after = change.before, change.after
    entry = after or before
    assert entry
    if root := tree.git_root(path):
        if entry.mode != REF or KEPT_REFS in path:
            return None
        old, new = (ref_value(side) for side in (before, after))
        where = "" if root in (".git", tree.common_folder) else f" in {root.removesuffix('/.git')}"
        return f"Git: {ref_name(root, path) or 'HEAD'}{where}: {old} → {new}"
    if entry.is_folder and path.rpartition("/")[2] in CACHES:
        return None
    heading = f"{'Changed' if before and after else 'Added' if after else 'Removed'}: {path}{'/' * entry.is_folder}"
    if stat.S_ISLNK(entry.mode):
        heading += f" (a link to {entry.content})"
    elif before and after and before.mode != after.mode:
        heading += f" ({stat.filemode(before.mode)} → {stat.filemode(after.mode)})"
    elif entry.is_folder and entry.content == LEFT_OUT:
        heading += " (it can be rebuilt, so its files are not listed)"
    return heading if change.is_sure else f"{heading} (perhaps by you, after a step was interrupted)"


def ref_value(entry: Entry | None) -> str:
    value = (entry.content or "") if entry else "none"
    return value.removeprefix("ref: ") if value.startswith("ref: ") else value[:12]


def _lines(kept: Store, config: Config, path: str, change: Change) -> str:
    sides = []
    for entry in (change.before, change.after):
        text: str | None = ""
        if entry and entry.is_file:
            is_readable = is_stored(entry) and entry.size <= MAX_COMPARED
            text = files.decode(b"".join(kept.read(entry))) if is_readable else None
        if text is None or "PRIVATE KEY" in text:
            return ""
        sides.append(credentials.mask(config.secrets.mask(text), path).splitlines(keepends=True))
    names = f"a/{path}" if change.before else "/dev/null", f"b/{path}" if change.after else "/dev/null"
    lines = difflib.unified_diff(sides[0], sides[1], *names)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)

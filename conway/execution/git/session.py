"""What happens to git before and after a sandboxed command."""

import json
import os
import re
import shutil
import stat
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from conway.execution import lookalike, protect
from conway.execution import workdir as workdirs
from conway.execution.git.adopt import adopt
from conway.execution.git.collect import collect
from conway.execution.git.private import Private
from conway.execution.repository import at, text_of
from conway.settings.home import Home


@contextmanager
def session(
    home: Home, workdir: Path, view: protect.View, own: Path, copies: Sequence[Private], notes: list[str]
) -> Iterator[None]:
    """Surround a command, and afterwards keep what it did to these copies. `own` is the task's scratch folder."""
    programs = [name for copy in copies for name in copy.agreed.programs if workdir in Path(name).parents]
    record = {
        "at": time.time(),
        "gits": [_identity(path) for path in view.gits],
        "hidden": [str(path) for path in view.hidden],
        "lookalikes": [lookalike.stamp(folder) for folder in map(Path, view.heads) if lookalike.is_one(folder)],
        "absent": [name for name in programs if not os.path.lexists(name)],
        "copies": [str(copy.real.top) for copy in copies],
        "lenders": {str(copy.objects_inside): str(copy.real.common / "objects") for copy in copies},
    }
    (own / "running.json").write_text(json.dumps(record))
    try:
        yield
    finally:
        notes += finish(home, workdir, own)


def is_open(own: Path) -> bool:
    return (own / "running.json").exists()


def finish(home: Home, workdir: Path, own: Path) -> list[str]:
    """Keep what the task's last command did, unless that is done. After a crash it is not."""
    if not (text := text_of(own / "running.json")):
        return []
    record = json.loads(text)
    hidden, gits, heads = protect.search(home, workdir, in_packages=True)
    for found in (found for folder in set(hidden) - set(record["hidden"]) for found in _gits_in(folder)):
        (gits if workdirs.is_read_only(os.path.basename(found)) else heads).append(found)
    made = [path for path in map(Path, gits) if _is_the_commands(path, record)]
    notes = [lookalike.disarm(folder) for folder in map(Path, heads) if _is_new_lookalike(folder, record)]
    for path in sorted(made, reverse=True):
        path.parent.chmod(path.parent.stat().st_mode | stat.S_IRWXU)
        notes.append(adopt(path, own / "set-aside" / uuid.uuid4().hex, record["lenders"]))
    notes += [_remove_program(workdir, Path(name), own) for name in record["absent"]]
    notes += [collect(Private(real, own / "git")) for top in record["copies"] if (real := at(Path(top)))]
    (own / "running.json").unlink()
    return list(filter(None, notes))


def _is_the_commands(path: Path, record: dict[str, Any]) -> bool:
    """One among installed packages was not covered, and so counts if the command changed it."""
    if not os.path.lexists(path) or _identity(path) in record["gits"] or _is_registered(path, record):
        return False
    return path.is_symlink() or workdirs.changed_since(path, record["at"])


def _is_new_lookalike(folder: Path, record: dict[str, Any]) -> bool:
    """Those among installed packages are not in the record, and so count if the command changed them."""
    if not lookalike.is_one(folder) or lookalike.stamp(folder) in record.get("lookalikes", ()):
        return False
    return protect.PACKAGES.isdisjoint(folder.parts) or workdirs.changed_since(folder, record["at"])


def _identity(path: Path) -> str:
    """A folder is known by its inode alone, since the owner may move a repository and a command cannot."""
    found = path.lstat()
    if stat.S_ISDIR(found.st_mode):
        return str(found.st_ino)
    return f"{path} {os.readlink(path) if path.is_symlink() else found.st_ino}"


def _is_registered(path: Path, record: dict[str, Any]) -> bool:
    """Return whether it is a worktree or a submodule that a real `.git` names. Only the owner can have added that."""
    if path.is_symlink() or not path.is_file():
        return False
    named = text_of(path).removeprefix("gitdir: ").removesuffix("\n")
    target = Path(os.path.normpath(path.parent / named))
    is_inside = any(Path(objects).parent in target.parents for objects in record["lenders"].values())
    if not is_inside or "\0" in named or os.path.normpath(named) != named or os.path.realpath(target) != str(target):
        return False
    trees = re.findall(r"^\tworktree = (.+)$", text_of(target / "config"), re.M)
    pointers = [text_of(target / "gitdir").strip(), *(f"{tree}/.git" for tree in trees)]
    return any(os.path.normpath(target / pointer) == str(path) for pointer in pointers)


def _remove_program(workdir: Path, path: Path, own: Path) -> str | None:
    """Set aside a hook or a file of settings that the owner's git names, and that was not there to be covered."""
    for part in [*reversed(path.parents), path]:
        if workdir not in part.parents:
            continue
        if part.is_symlink() or (part == path and part.exists()):
            (set_aside := own / "set-aside" / uuid.uuid4().hex).mkdir(parents=True)
            part.parent.chmod(part.parent.stat().st_mode | stat.S_IRWXU)
            shutil.move(part, set_aside / part.name)
            return f"{part} was removed: git on the host would run it, or read its settings from it."
        if part.is_dir() and not os.access(part, os.X_OK):
            part.chmod(part.stat().st_mode | stat.S_IRWXU)
    return None


def _gits_in(folder: str) -> list[str]:
    """Search a folder that a command has just locked, or given a hidden name, for `.git` and its lookalikes."""
    mode = os.lstat(folder).st_mode
    if not stat.S_ISDIR(mode):
        return []
    os.chmod(folder, mode | stat.S_IRWXU)
    found = [folder] if lookalike.is_one(Path(folder)) else []
    for entry in list(os.scandir(folder)):
        found += [entry.path] if workdirs.is_read_only(entry.name) else _gits_in(entry.path)
    if found:
        return found  # it stays open, so that they can be reached
    os.chmod(folder, mode)
    return []

"""Carry what a command did to its private copy into the real repository.

The copy is read as data and never opened as a repository. Git hashes each object again and checks each name.
"""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from conway.execution import scratch
from conway.execution.git.private import Private
from conway.execution.repository import MERGE_FILES, GitFailed, Repository, text_of

OBJECT = r"[0-9a-f]{40}(?:[0-9a-f]{24})?"
CARRIED = r"refs/(?:heads|tags|notes)/[^\s]+"
SUBMODULE = "160000"
KEPT = "refs/conway/kept"
NOT_KEPT = "What this command did in git was not kept in full"
FETCHED = "What git fetched into refs/remotes lasts for one command. Use it in that command, or fetch into a branch."
LOCK_PATIENCE = 5.0  # seconds


def collect(copy: Private) -> str | None:
    """Return a note for the model if its changes could not be kept. The copy then starts afresh from the repository."""
    if not copy.has_changed():
        return None
    try:
        scratch.keep_plain_files(copy.folder)
        _carry(copy)
    except (GitFailed, OSError) as error:
        return f"{NOT_KEPT}: {error}. The files are as it left them."
    finally:
        copy.agreed.real_stamp = []
        copy.save()
    remotes = _refs(copy.folder, r"refs/remotes/\S+")
    return FETCHED if remotes.items() - copy.agreed.refs.items() else None


def _carry(copy: Private) -> None:
    real, agreed = copy.real, copy.agreed
    head = text_of(copy.folder / "HEAD").strip()
    if not re.fullmatch(rf"{OBJECT}|ref: refs/heads/\S+", head) or not (copy.folder / "refs").is_dir():
        raise GitFailed(".git was damaged, and has been restored")
    before = {name: target for name, target in agreed.refs.items() if re.fullmatch(CARRIED, name)}
    after = _refs(copy.folder)
    moved = {name: after.get(name) for name in before | after if before.get(name) != after.get(name)}
    stash = _stash(text_of(copy.folder / "logs/refs/stash"))
    was_staged, staged = real.staged(copy.agreed_index), real.staged(copy.folder / "index")
    tips = [*filter(None, moved.values()), *stash, *re.findall(f"^{OBJECT}$", head)]

    if moved:
        _refuse_other_worktrees(real, set(moved))
    _take_objects(copy, tips, was_staged, staged - was_staged)
    _move_refs(real, before, moved)
    _move_stash(real, _stash(agreed.stash), stash)
    if head != agreed.head.strip():
        _move_head(real, head)
    if staged != was_staged:
        _stage(real, was_staged, staged)
    for name in MERGE_FILES:
        if (text := text_of(copy.folder / name)) == agreed.merge.get(name, ""):
            continue  # the owner may have begun or finished a merge meanwhile
        if text:
            (real.own / name).write_bytes(os.fsencode(text))
        else:
            (real.own / name).unlink(missing_ok=True)
    os.utime(real.top / ".git")  # which tells that a check's last result is stale


def _refs(folder: Path, names: str = CARRIED) -> dict[str, str]:
    packed = re.findall(rf"^({OBJECT}) ({names})$", text_of(folder / "packed-refs"), re.M)
    refs = {name: target for target, name in packed}
    for path in (folder / "refs").rglob("*"):
        name, target = str(path.relative_to(folder)), text_of(path).strip()
        if re.fullmatch(names, name) and re.fullmatch(OBJECT, target):
            refs[name] = target
    return refs


def _stash(log: str) -> dict[str, str]:
    """Return the messages of the stash's entries by their commits, oldest first."""
    return dict(re.findall(rf"^{OBJECT} ({OBJECT}) [^\t\n]*\t?(.*)$", log, re.M))


def _refuse_other_worktrees(real: Repository, moved: set[str]) -> None:
    main = [] if real.own == real.common or ("core.bare", "true") in real.settings() else [real.common]
    for folder in (*main, *real.common.glob("worktrees/*")):
        if folder != real.own and (name := text_of(folder / "HEAD").removeprefix("ref:").strip()) in moved:
            raise GitFailed(f"{name} is checked out in another worktree, so it may not be changed from here")


def _take_objects(copy: Private, tips: list[str], was_staged: set[str], added: set[str]) -> None:
    real = copy.real
    blobs = [entry.split()[1] for entry in added if not entry.startswith(SUBMODULE)]
    if not tips and not added:
        return
    scratch.remove(copy.folder / "objects/info")  # it could name another repository's objects
    env = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": str(copy.folder / "objects")}
    known = "".join(f"^{target}\n" for target in set(copy.agreed.refs.values()))
    wanted = "".join(f"{name}\n" for name in tips) + known

    # Git on the host looks into a submodule, and obeys the settings that it finds there.
    submodules = {entry.split("\t", 1)[1] for entry in added if entry.startswith(SUBMODULE)}
    if tips:
        commits = real.git("rev-list", "--stdin", stdin=wanted, env=env)
        changes = real.git("diff-tree", "--stdin", "-r", "-c", "--root", "--raw", "-z", stdin=commits, env=env)
        submodules |= set(re.findall(rf":(?:(?!{SUBMODULE})\d{{6}} )+{SUBMODULE} [^\0]*\0([^\0]*)", changes))
    if new := submodules - {entry.split("\t", 1)[1] for entry in was_staged if entry.startswith(SUBMODULE)}:
        raise GitFailed(f"{min(new)} would be a new submodule, which only the owner may add")

    wanted += "".join(f"{name}\n" for name in blobs)
    pack = real.git("pack-objects", "--revs", "--stdout", "-q", stdin=wanted, env=env)
    real.git("unpack-objects", "--strict", "-q", stdin=pack)


def _keep(real: Repository, target: str) -> None:
    real.git("update-ref", f"{KEPT}/{target}", target)


def _move_refs(real: Repository, before: dict[str, str], moved: dict[str, str | None]) -> None:
    """Move each ref, unless the owner has meanwhile. A tip that is left behind gets a ref of its own."""
    for name, target in sorted(moved.items(), key=lambda item: item[1] is not None):
        old = before.get(name, "")
        if old and not (target and _descends(real, target, old)):
            _keep(real, old)
        try:
            real.git("update-ref", "-m", "conway", "--no-deref", *([name, target] if target else ["-d", name]), old)
        except GitFailed as error:
            for tip in filter(None, moved.values()):
                _keep(real, tip)
            raise GitFailed(f"{error}. Its commits are under {KEPT}" + (f"/{target}" if target else "")) from None


def _descends(real: Repository, new: str, old: str) -> bool:
    with suppress(GitFailed):
        real.git("merge-base", "--is-ancestor", old, new)
        return True
    return False


def _move_stash(real: Repository, before: dict[str, str], after: dict[str, str]) -> None:
    for dropped in before.keys() - after.keys():
        _keep(real, dropped)
        if dropped in (entries := list(reversed(_stash(text_of(real.common / "logs/refs/stash"))))):
            real.git("stash", "drop", "-q", f"stash@{{{entries.index(dropped)}}}")
    for commit, message in after.items():
        if commit not in before:
            real.git("update-ref", "--create-reflog", "-m", message or "conway", "refs/stash", commit)


def _move_head(real: Repository, head: str) -> None:
    if re.fullmatch(OBJECT, detached := text_of(real.own / "HEAD").strip()):
        _keep(real, detached)
    if head.startswith("ref: "):
        real.git("symbolic-ref", "-m", "conway", "HEAD", head.removeprefix("ref: "))
    else:
        real.git("update-ref", "-m", "conway", "--no-deref", "HEAD", head)


def _stage(real: Repository, before: set[str], after: set[str]) -> None:
    """Change the index entry by entry, since git trusts the paths in an index file that it is handed whole."""
    changed = {entry.split("\t", 1)[1]: entry.split()[1] for entry in before ^ after}
    lines = [f"0 {'0' * len(name)}\t{path}" for path, name in changed.items()]
    lines += sorted(entry for entry in after if entry.split("\t", 1)[1] in changed)
    # An editor locks the index for a moment whenever files change. Left as it was, it would undo the new commit.
    give_up_at = time.monotonic() + LOCK_PATIENCE
    while True:
        try:
            real.git("update-index", "-z", "--index-info", stdin="".join(f"{line}\0" for line in lines))
            return
        except GitFailed as error:
            if "index.lock" not in str(error) or time.monotonic() > give_up_at:
                raise
        time.sleep(0.05)

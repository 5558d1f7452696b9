"""Give a task that is about a project a clone of its own, on a branch of its own."""

import os
import re
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from conway.context import Runtime, StepContext
from conway.core.spec import CheckSpec
from conway.core.types import Task
from conway.errors import ConwayError
from conway.execution import protect
from conway.execution.egress import ATTACHED
from conway.execution.repository import GitFailed, git
from conway.execution.tree import CACHES
from conway.journal import checks, tasks
from conway.projects import choose, store

SUBMODULE = "160000"  # its mode in git
LOCAL = {"GIT_ALLOW_PROTOCOL": "file"}
NEVER_COMMITTED = sorted(f"{name}/" for name in (*CACHES, *protect.PACKAGES, ".venv", "venv", "*.egg-info"))


def prepare(ctx: StepContext) -> StepContext:
    """Make the task's checkout, if it needs one and has none, and return the context with that as the workdir."""
    rt, task = ctx.rt, ctx.task
    if task.parent_id or not (rt.settings.projects or task.spec.project):
        return ctx
    known = store.get(rt.journal, task.id)
    name = known.project if known else choose.for_task(rt.settings.projects, task) if ctx.step.n == 1 else None
    if name is None:
        return ctx
    try:
        if not known:
            ctx = replace(ctx, task=_begin(rt, task, name))
        elif not (ctx.workdir / ".git").exists():  # it was pruned, or is on the other machine
            _clone(Path(known.repository), ctx.workdir, known.branch, known.delivered or known.base, [])
    except (GitFailed, OSError) as error:
        raise ConwayError(f"The project {name} cannot be checked out: {error}.") from None
    present = {check.spec.run for check in checks.of_task(rt.journal, task.id) if check.author == "owner"}
    for text in rt.settings.projects[name].checks if name in rt.settings.projects else ():
        if text not in present:  # a follow-up begins with none
            checks.add(rt.journal, task.id, "owner", CheckSpec(run=text, sandbox=True))
    return ctx


def briefing(rt: Runtime, task: Task) -> str:
    if not (known := store.get(rt.journal, task.root_id)):
        return ""
    return (
        f"The workdir is your own checkout of the owner's project {known.project}, on a new branch, with no packages "
        "installed. Commit your changes there. Do not push: Conway hands the branch to the owner, and names it and "
        "sums up its diff under your report. A project's check that only lacked packages proves nothing, so plan your "
        "own unless one shows the fault. If only an answer is wanted, change nothing, and the project's checks need "
        f"not pass. {known.gaps}"
    ).strip()


def is_never_committed(path: str) -> bool:
    return any(fnmatch(f"{part}/", pattern) for part in path.split("/") for pattern in NEVER_COMMITTED)


def tip(repository: Path, branch: str) -> str | None:
    with suppress(GitFailed):
        return git("rev-parse", "--verify", f"refs/heads/{branch}^{{commit}}", cwd=repository).strip()
    return None


def free_branch(repository: Path, wanted: str) -> str:
    name, number = wanted, 1
    while tip(repository, name):
        number += 1
        name = f"{wanted}-{number}"
    return name


def _begin(rt: Runtime, task: Task, name: str) -> Task:
    journal, project = rt.journal, rt.settings.projects[name]
    repository, folder = project.path.resolve(), rt.home.work / str(task.id)
    if not (repository / ".git").exists():
        raise ConwayError(f"projects.{name}.path: {repository} is not the top folder of a git repository.")
    words = re.findall(r"[a-z0-9]+", task.title.lower())[:6]
    branch = free_branch(repository, f"conway/{'-'.join([str(task.id), *words])[:60]}")
    base = _main_line(repository)
    names = task.goal.rpartition(ATTACHED)[2].split(", ") if ATTACHED in task.goal else []
    _clone(repository, folder, branch, base, [Path(task.workdir, each) for each in names if "/" not in each])
    columns = {"project": name, "repository": str(repository), "branch": branch, "base": base, "gaps": _gaps(folder)}
    with journal.write():
        journal.insert("checkouts", task_id=task.id, **columns)
        tasks.update(journal, task.id, workdir=str(folder))
    return tasks.get(journal, task.id)


def _main_line(repository: Path) -> str:
    """Return the commit to start from. The branch that the owner has checked out may be unfinished work."""
    names = ["main", "master"]
    with suppress(GitFailed):
        default = git("symbolic-ref", "refs/remotes/origin/HEAD", cwd=repository)
        names.insert(0, default.strip().removeprefix("refs/remotes/origin/"))
    found = next(filter(None, (tip(repository, name) for name in names)), None)
    return found or git("rev-parse", "--verify", "HEAD^{commit}", cwd=repository).strip()


def _clone(repository: Path, folder: Path, branch: str, start: str, attachments: list[Path]) -> None:
    """Clone beside the folder and then move it there, so that a crash leaves no half of one."""
    (parent := folder.parent / ".copies").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as temporary:
        draft = Path(temporary, "checkout")
        _copy(repository, draft, "-B", branch, start)
        for setting in ("user.name", "user.email"):
            with suppress(GitFailed):
                git("config", setting, git("config", setting, cwd=repository).strip(), cwd=draft)
        ignored = list(NEVER_COMMITTED)
        for path in attachments:
            if path.is_file() and not path.is_symlink():
                name = path.name
                while os.path.lexists(draft / name):
                    name = f"attached-{name}"
                shutil.copyfile(path, draft / name)
                ignored.append("/" + re.sub(r"([][*?\\])", r"\\\1", name))
        _exclude(draft, ignored)
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)


def _copy(repository: Path, folder: Path, *checkout: str) -> None:
    """Clone a repository and its submodules from this machine. One that the owner has not fetched stays empty."""
    git("clone", "-q", "--no-checkout", "--origin=origin", str(repository), str(folder), cwd=repository, env=LOCAL)
    git("checkout", "-q", "--no-recurse-submodules", *checkout, cwd=folder, env={"GIT_LFS_SKIP_SMUDGE": "1"})
    git("remote", "remove", "origin", cwd=folder)
    for path, commit in _submodules(folder).items():
        if (repository / path / ".git").exists() and _has_commit(repository / path, commit):
            _copy(repository / path, folder / path, "--detach", commit)
            _exclude(folder / path, NEVER_COMMITTED)


def _exclude(folder: Path, patterns: list[str]) -> None:
    (folder / ".git/info").mkdir(exist_ok=True)
    (folder / ".git/info/exclude").write_text("\n".join([*patterns, ""]))


def _submodules(folder: Path) -> dict[str, str]:
    """Return the commit of each submodule, by its path."""
    entries = re.findall(rf"(?:^|\0){SUBMODULE} (\w+) \d\t([^\0]+)", git("ls-files", "--stage", "-z", cwd=folder))
    return {path: commit for commit, path in entries}


def _has_commit(repository: Path, commit: str) -> bool:
    return not git("cat-file", "--batch-check", cwd=repository, stdin=commit).endswith(" missing\n")


def _gaps(folder: Path) -> str:
    """Say what a new checkout lacks of the project."""
    empty = [path for path in _submodules(folder) if not (folder / path / ".git").exists()]
    gaps = [f"The checkout lacks the submodule {path}: the owner's repository has not fetched it." for path in empty]
    if git("ls-files", ":(attr:filter=lfs)", cwd=folder):
        gaps.append("The checkout has only pointers for the files in Git LFS.")
    return " ".join(gaps)

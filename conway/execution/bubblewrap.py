"""The sandbox on Linux."""

import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from functools import cache, lru_cache
from glob import glob
from pathlib import Path

from conway.execution import launcher, scratch
from conway.execution.layout import Layout, Plan

HOME = Path("/conway/home")
GIVEN = Path("/conway/given")
PROXY_PORT = 31280
# Only what programs need in order to start: the rest of /etc holds passwords and keys.
SYSTEM = (
    "/usr", "/bin", "/sbin", "/lib*", "/etc/alternatives", "/etc/ld.so.cache", "/etc/passwd", "/etc/group",
    "/etc/localtime", "/etc/fonts", "/etc/java*", "/etc/ImageMagick*", "/etc/ssl/certs", "/etc/pki/tls/certs",
    "/etc/os-release",
)  # fmt: skip
HOSTS = b"127.0.0.1 localhost sandbox\n::1 ip6-localhost\n"

Mounts = dict[Path, list[str]]  # bubblewrap's option for each place, less the place


def argv(layout: Layout, plan: Plan) -> list[str]:
    """Return the command line, less the sandbox's first process. The sandbox ends when that does.

    There is no --die-with-parent. If it strikes just after bubblewrap's fork, the child waits for its parent forever.
    """
    mounts = _surroundings(layout, plan) | _workdir(layout, plan) | _git(layout)
    plan.give("hosts", HOSTS)
    mounts[Path("/etc/hosts")] = ["--symlink", f"{GIVEN}/hosts"]
    _keep_out_of_tmp(layout, mounts)
    places = sorted(mounts, key=lambda path: path.parts)
    in_memory = [*(str(path) for path in places if mounts[path] == ["--tmpfs"]), "/dev", "/"]
    return [
        _program(os.environ.get("PATH")),
        *("--unshare-all", "--hostname", "sandbox", "--as-pid-1", "--cap-drop", "ALL"),
        *_system(),
        *(word for path in places for word in (*mounts[path], str(path))),
        *(word for path in in_memory for word in ("--remount-ro", path)),
        *("--chdir", str(layout.workdir), "--"),
    ]


def launcher_argv(plan: Plan, ports: list[int]) -> list[str]:
    """Return the launcher's command line. `ports` lead to the proxy, beside the usual one."""
    plan.give("launcher.pl", launcher.SCRIPT)
    listed = map(str, sorted({PROXY_PORT, *ports}))
    return [launcher.PERL, f"{GIVEN}/launcher.pl", str(launcher.prctl_number()), f"{GIVEN}/proxy", *listed]


@cache
def _program(path: str | None) -> str:
    return shutil.which("bwrap", path=path) or "/usr/local/bin/bwrap"  # in full, since the sandbox has another PATH


@cache
def _system() -> list[str]:
    words = ["--proc", "/proc", "--dev", "/dev"]
    for path in (found for pattern in SYSTEM for found in glob(pattern)):
        if os.path.islink(path) and os.path.realpath(path).startswith("/usr/"):
            words += ["--symlink", os.path.realpath(path), path]
        else:
            words += ["--ro-bind-try", path, path]
    return words


def _surroundings(layout: Layout, plan: Plan) -> Mounts:
    home, tools = layout.home, layout.toolchains
    mounts = dict(_readable(tools.readable, os.path.expanduser("~"), home.path, home.sockets))
    for path in tools.hidden:
        with suppress(FileNotFoundError):
            plan.covered.append(os.lstat(path).st_ino)
            mounts[path] = _emptied(path, plan)
    for name, path in (("home", HOME), ("tmp", Path("/tmp")), ("shm", Path("/dev/shm"))):
        mounts[path] = ["--bind", str(layout.scratch / name)]
    mounts |= {path: ["--ro-bind", str(path)] for path in layout.skill_files}
    return mounts | {GIVEN: ["--ro-bind", str(layout.given)]}


def _emptied(path: Path, plan: Plan) -> list[str]:
    return ["--tmpfs"] if path.is_dir() else ["--ro-bind", plan.give("empty", b"")]


@lru_cache(maxsize=8)
def _readable(read: tuple[Path, ...], user: str, home: Path, sockets: Path) -> Mounts:
    mounts = {path: ["--ro-bind-try", str(path)] for path in read}
    for private in (Path(user).resolve(), home, sockets):
        if any(map(private.is_relative_to, [Path("/usr"), *read])) and private not in (set(read) - {home}):
            mounts[private] = ["--tmpfs"]
    return mounts


def _workdir(layout: Layout, plan: Plan) -> Mounts:
    workdir, view = layout.workdir, layout.view
    bind = "--ro-bind" if layout.is_read_only else "--bind"
    mounts = {workdir: [bind, str(layout.files)]} | {path: ["--bind", str(path)] for path in layout.borrowed}
    uncopied = [workdir] if layout.is_read_only else layout.borrowed
    overlaid = {path for path in uncopied if can_overlay(layout.scratch.parent, path)}
    for number, path in enumerate(sorted(overlaid)):
        plan.folders += (layers := _layers(plan.given / f"overlay-{number}"))
        mounts[path] = _overlay(path, layers)
    covers: Mounts = {}
    for path, own in layout.present(layout.programs).items():
        covers[path] = ["--ro-bind", str(own)]
    for path, own in layout.present(view.masked).items():
        covers[path] = ["--ro-bind", plan.give_masked(own)]
    for path, own in layout.present(view.hidden | view.frozen).items():
        covers[path] = _emptied(own, plan)
    plan.covered += [os.lstat(layout.own(path)).st_ino for path in covers]

    # The model can make links that point anywhere, so no mount may undo the one above it.
    closed = view.hidden | view.frozen
    for path, cover in covers.items():
        if closed.isdisjoint(path.parents):
            # A mount point cannot be renamed, so no folder above can be moved to where nobody looks.
            for parent in path.parents:
                if workdir in parent.parents and overlaid.isdisjoint(parent.parents):
                    kind = bind if layout.programs.isdisjoint(parent.parents) else "--ro-bind"
                    mounts.setdefault(parent, [kind, str(layout.own(parent))])
            mounts[path] = cover
    return mounts


@lru_cache(maxsize=256)
def can_overlay(store: Path, folder: Path) -> bool:
    """Return whether a command can be shown a folder while its changes go to `store`.

    That takes bubblewrap 0.10, Linux 5.11 and fitting file systems, so it is tried out.
    """
    with tempfile.TemporaryDirectory(dir=store) as temporary:
        for layer in (layers := _layers(Path(temporary))):
            layer.mkdir()
        trial = [_program(os.environ.get("PATH")), "--unshare-all", *_system(), *_overlay(folder, layers), "/tried"]
        return subprocess.run([*trial, "/bin/sh", "-c", ""], capture_output=True).returncode == 0


def _layers(parent: Path) -> list[Path]:
    return [parent / "changes", parent / "work"]


def _overlay(folder: Path, layers: list[Path]) -> list[str]:
    return ["--overlay-src", str(folder), "--overlay", *map(str, layers)]


def _git(layout: Layout) -> Mounts:
    """Return the mounts that put each private copy in the place of a `.git`."""
    mounts: Mounts = {}
    for git in layout.gits:
        real, place = git.real, git.real.top / ".git"
        if layout.workdir in real.top.parents and not layout.present({real.top}):
            continue
        mounts |= {path: ["--ro-bind", str(path)] for path in real.borrowed()}
        mounts[git.objects_inside] = ["--ro-bind", str(real.common / "objects")]
        if place.is_dir():
            mounts[place] = ["--bind", str(git.folder)]
        else:
            mounts[place] = ["--ro-bind", str(git.pointer)]
            mounts[git.folder_inside] = ["--bind", str(git.folder)]
    return mounts


def _keep_out_of_tmp(layout: Layout, mounts: Mounts) -> None:
    """Give mounts below /tmp a base of their own, since a command could leave a link on the way to them."""
    for base in {Path(*path.parts[:3]) for path in mounts if path.parts[1:2] == ("tmp",) and len(path.parts) > 2}:
        if (leftover := layout.scratch / "tmp" / base.name).is_symlink():
            scratch.remove(leftover)
        mounts.setdefault(base, ["--tmpfs"])

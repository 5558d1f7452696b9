"""The sandbox on macOS. It has no mounts, so what Linux covers or replaces is here denied, or reached by a wrapper."""

import json
import shlex
import shutil
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

from conway.execution.layout import Layout

SYSTEM = (
    "/usr", "/bin", "/sbin", "/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes",
    "/Library/Developer", "/Library/Frameworks", "/Library/Apple", "/Library/Java", "/Library/Fonts",
    "/Library/Preferences/com.apple.dt.Xcode.plist", "/opt/homebrew", "/private/etc/ssl", "/private/etc/hosts",
    "/private/etc/services", "/private/etc/protocols", "/private/var/db/timezone", "/private/var/db/dyld",
    "/private/var/select", "/dev/urandom", "/dev/random",
)  # fmt: skip
DATA = ("/usr/local/var", "/opt/homebrew/var")
SERVICES = ("com.apple.system.opendirectoryd.libinfo", "com.apple.bsd.dirhelper")

# Apple's mktemp ignores $TMPDIR unless it is given a template.
MKTEMP = """#!/bin/bash
options=() prefix=tmp
while getopts dqut: option; do
    case $option in t) prefix=$OPTARG ;; [dqu]) options+=("-$option") ;; *) exit 1 ;; esac
done
shift $((OPTIND - 1))
exec /usr/bin/mktemp "${options[@]}" "${@:-$TMPDIR/$prefix.XXXXXXXX}"
"""
# It finds the repository as git would, and points git at the private copy of its `.git`.
GIT = """#!/bin/bash
while [ "$1" = -C ]; do cd "$2" || exit; shift 2; done
top=$(pwd -P)
while [ -z "$GIT_DIR" ] && [ "$1" != init ] && [ "$1" != clone ] && [ -n "$top" ]; do
    case $top in
{cases}
    *) [ -e "$top/.git" ] && break ;;
    esac
    top=${{top%/*}}
done
exec {git} "$@"
"""


@cache
def developer_folder() -> Path | None:
    """Return the folder of Xcode or its command line tools, whose programs /usr/bin only points to."""
    with suppress(OSError, subprocess.SubprocessError):
        return Path(subprocess.check_output(["/usr/bin/xcode-select", "-p"], text=True, timeout=10).strip())
    return None


def search_path(path: str) -> str:
    """Put the developer tools before Apple's stubs for them, which need a cache outside the sandbox."""
    folder = developer_folder()
    return path.replace(":/usr/bin:", f":{folder}/usr/bin:/usr/bin:") if folder else path


def argv(layout: Layout, shell: list[str], proxy_port: int) -> list[str]:
    for path in layout.borrowed:
        (layout.files / path.relative_to(layout.workdir)).symlink_to(path)
    write_wrappers(layout)
    return ["/usr/bin/sandbox-exec", "-p", profile(layout, proxy_port), *shell]


def write_wrappers(layout: Layout) -> None:
    cases = []
    for git in layout.gits:
        top = git.real.top
        if layout.copy:
            top = layout.files / top.relative_to(layout.workdir) if top.is_relative_to(layout.workdir) else layout.files
        cases.append(
            f"    {shlex.quote(str(top))}) export GIT_WORK_TREE=$top GIT_DIR={shlex.quote(str(git.folder))} ;;"
        )
    program = shutil.which("git", path=search_path(layout.toolchains.path)) or "/usr/bin/git"
    (folder := layout.given / "bin").mkdir()
    for name, text in (("mktemp", MKTEMP), ("git", GIT.format(cases="\n".join(cases), git=shlex.quote(program)))):
        (folder / name).write_text(text)
        (folder / name).chmod(0o700)


def profile(layout: Layout, proxy_port: int) -> str:
    """Return a Seatbelt profile. The last rule that matches decides."""

    def below(*paths: Path | str, kind: str = "subpath") -> str:
        return " ".join(f"({kind} {json.dumps(str(path), ensure_ascii=False)})" for path in paths)

    view, tools, developer = layout.view, layout.toolchains, developer_folder()
    xcode = [developer.parent if developer.name == "Developer" else developer] if developer else []
    objects = [path for git in layout.gits for path in (git.real.common / "objects", *git.real.borrowed())]
    writable = [layout.scratch / "home", layout.scratch / "tmp", *(git.folder for git in layout.gits)]
    writable += [] if layout.is_read_only else [layout.files]
    closed = view.hidden | view.masked | view.frozen
    closed |= set(layout.present(closed).values())
    pinned = {parent for path in closed | layout.programs for parent in path.parents if layout.files in parent.parents}
    rules = [
        "(version 1)",
        "(deny default)",
        "(allow process-fork process-exec sysctl-read file-read-metadata ipc-posix-sem ipc-posix-shm)",
        '(deny sysctl-read (sysctl-name-prefix "kern.proc"))',
        "(deny process-info* process-info-pidinfo)",  # the default does not, and they reveal a process's environment
        "(allow signal process-info* process-info-pidinfo (target same-sandbox))",
        f"(allow mach-lookup {below(*SERVICES, kind='global-name')})",
        f'(allow network-outbound (remote ip "localhost:{proxy_port}"))',
        '(allow network-bind (local ip "localhost:*"))',
        f'(allow file-read* (literal "/") {below(*SYSTEM, *xcode, *tools.readable)})',
        f"(deny file-read* {below(layout.home.path, *DATA, *tools.hidden)})",
        f"(allow file-read* file-write* {below('/dev/null', '/dev/zero', '/dev/fd', *writable)})",
        f"(allow file-read* {below(layout.workdir, layout.given, *layout.skill_files)})",
        f"(deny file-write-unlink {below(*writable, *sorted(pinned), kind='literal')})",
    ]
    # A rule with no path would apply to every path.
    rules += [f"(deny file-read* file-write* {below(*sorted(closed))})"] if closed else []
    rules += [f"(deny file-write* {below(*sorted(layout.programs))})"] if layout.programs else []
    rules += [f"(allow file-read* {below(*objects)})"] if objects else []
    return "\n".join(rules)

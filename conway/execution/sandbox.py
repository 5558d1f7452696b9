"""The OS sandbox: what it takes to start a command in it, and whether it works on this machine."""

import errno
import os
import re
import resource
import secrets
import shlex
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from weakref import WeakValueDictionary

from conway.errors import Refused, Transient
from conway.execution import bubblewrap, env_files, launcher, limits, process, protect, scratch, seatbelt, toolchains
from conway.execution import workdir as workdirs
from conway.execution.git import session, start
from conway.execution.launcher import Launcher
from conway.execution.layout import Layout, Plan
from conway.execution.process import Finished, not_started
from conway.execution.proxy import listener
from conway.execution.proxy.policy import Policy
from conway.execution.snapshot import Copy
from conway.execution.toolchains import SYSTEM_PATH as SYSTEM_PATH
from conway.settings.core import Sandbox
from conway.settings.home import Home
from conway.settings.load import Config

ON_MAC = sys.platform == "darwin"
MAX_ARGUMENT = 100_000  # bytes; Linux takes 131,072
COVERED = re.compile("read-?only|resource busy", re.I)  # what programs say of a masked file
PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
TRUST_VARIABLES = (
    "SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO", "npm_config_cafile",
)  # fmt: skip
VARIABLES = {
    "LANG": "en_US.UTF-8" if ON_MAC else "C.UTF-8",
    "PYTHONDONTWRITEBYTECODE": "1",  # nobody asked for those files, and a stale one hides an edit
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "UV_LINK_MODE": "copy",  # its cache is on another mount
    "npm_config_audit": "false",  # which uploads the list of packages
    "npm_config_update_notifier": "false",
    "NODE_USE_ENV_PROXY": "1",
    "GIT_HTTP_PROXY_AUTHMETHOD": "basic",
    "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_EDITOR": "true",
}

# Prints the environment of the process $3. On a Mac that takes the system call sysctl(KERN_PROCARGS2).
READ_ENVIRONMENT = (
    """perl -e '$b = "x" x 1e6; $n = pack "Q", 1e6; """
    """syscall 202, $m = pack("i3", 1, 49, $ARGV[0]), 3, $b, $n, 0, 0; print $b' "$3" """
    if sys.platform == "darwin"
    else 'cat "/proc/$3/environ"'
)


_locks: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()
_locks_lock = threading.Lock()


@dataclass(frozen=True)
class Ready:
    argv: list[str]
    env: dict[str, str]


@dataclass(frozen=True)
class Confinement:
    """The terms on which a command runs."""

    home: Home
    settings: Sandbox
    workdir: Path
    task: str | None = None  # whose home and /tmp it gets; with none, they last for the command
    policy: Policy = field(default_factory=Policy)
    keeps_git: bool = True  # if not, what it does in git is thrown away
    copy: Copy | None = None
    snapshot: str | None = None  # that `copy` is of
    is_read_only: bool = False
    notes: list[str] = field(default_factory=list)  # for the model, complete once the command is cleared up after

    def run(self, config: Config, text: str, timeout: float, marker: str, cancelled: Callable[[], bool]) -> Finished:
        """Run shell text, and then keep its work in git."""
        if "\0" in text:
            raise not_started("embedded null byte")
        with ExitStack() as stack:
            with self._lock(), _setting_up(waiting := launcher.take(self._key) if self._can_wait else None):
                layout = self._surround(stack, waiting.plan.given if waiting else None)
                watch = limits.Watch(config, [layout.files, layout.scratch])
                plan = self._plan(layout, with_launcher=_has_launcher())
                shell = ["bash", "-c", _within_limit(text, plan)]
                ready = None if _has_launcher() else self._for_one_command(stack, layout, plan, shell)
            if ready:
                finished = process.run(config, ready.argv, layout.files, ready.env, timeout, marker, cancelled, watch)
            else:
                record = stack.enter_context(process.recorded(self.home, marker))
                proxy = partial(listener.serving, policy=self.policy, refusals=self.notes)

                def objection(pid: int) -> str | None:
                    return process.CANCELLED if cancelled() else watch(pid)

                finished = self._launch(
                    waiting, plan, record.name, lambda box: box.run(config, shell, timeout, record, objection, proxy)
                )
        if finished.exit_code in (126, 127) and (why := toolchains.missing_python(self.workdir, layout.toolchains)):
            self.notes.append(why)
        if finished.exit_code and layout.view.masked and COVERED.search(finished.output):
            names = sorted(str(path.relative_to(self.workdir)) for path in layout.view.masked)
            self.notes.append(
                f"Read-only for a credential, unless the owner lists it in sandbox.reveal: {', '.join(names[:10])}"
            )
        return replace(finished, output=env_files.mask(finished.output, layout.view.hidden))

    def warm(self) -> None:
        """Search the workdir and build the sandbox in the background, so that the next command need not."""

        def build() -> None:
            try:
                with suppress(Refused, OSError):
                    own = self._own_folder(self.task or "")
                    if not session.is_open(own):
                        layout = self._lay_out(own, own / secrets.token_hex(6), own / "git")
                        launcher.keep(self._key, Launcher(self._plan(layout, with_launcher=True)))
            finally:
                lock.release()

        if self._can_wait and launcher.has_room_for(self._key) and (lock := self._lock()).acquire(blocking=False):
            try:
                threading.Thread(target=build, daemon=True, name="sandbox").start()
            except RuntimeError:  # there are too many threads, and the command will build it
                lock.release()

    @contextmanager
    def prepare(self, shell: list[str]) -> Iterator[Ready]:
        """Yield the command line of a sandbox for just this program."""
        with ExitStack() as stack:
            with _setting_up(None):
                layout = self._surround(stack, None)
                ready = self._for_one_command(stack, layout, self._plan(layout, with_launcher=False), shell)
            yield ready

    def _lock(self) -> threading.Lock:
        """Return the lock that is held while a sandbox of the task's is laid out."""
        with _locks_lock:
            return _locks.setdefault((self.home.path, self.task or id(self)), threading.Lock())

    @property
    def _key(self) -> Hashable:
        return self.home.path, self.task, bool(self.copy)

    @property
    def _can_wait(self) -> bool:
        """A check's sandbox cannot if anything is mounted inside its copy, since that is emptied."""
        is_lasting = self.copy.is_tasks and not self.copy.shared if self.copy else self.keeps_git
        return bool(self.task) and is_lasting and _has_launcher()

    def _launch(
        self, waiting: Launcher | None, plan: Plan, marker: str, run: Callable[[Launcher], Finished | None]
    ) -> Finished:
        """Use the sandbox that waits, if it is what the plan asks for and still as it was built. If not, build one."""
        box = waiting
        try:
            if box and box.plan == plan and (finished := run(box)):
                return finished
            if box:
                box.close()
            box = None
            with _setting_up(None):
                box = Launcher(plan, marker)
            if finished := run(box):
                return finished
            raise not_started(box.failure)
        finally:
            if box and self._can_wait:
                launcher.keep(self._key, box)
            elif box:
                box.close()

    def _own_folder(self, name: str) -> Path:
        if os.path.realpath(self.workdir) != str(self.workdir):
            raise Refused(f"The workdir {self.workdir} has become a link to somewhere else")
        if reason := workdirs.unfit(self.home, self.workdir):
            raise Refused(reason)
        return scratch.of_task(self.home, name)

    def _surround(self, stack: ExitStack, given: Path | None) -> Layout:
        """Lay a command's sandbox out, and have its work in git kept when the stack closes."""
        name = secrets.token_hex(6)
        own = self._own_folder(self.task or name)
        gits = own / ("git" if self.keeps_git else f"git-{name}")
        if not (self.task and self.keeps_git):
            stack.callback(scratch.remove, gits if self.task else own)
        self.notes.extend(session.finish(self.home, self.workdir, own))
        layout = self._lay_out(own, given or own / name, gits)
        # With no overlay, a check shares the workdir's installed packages, so it could leave a `.git` there too.
        kept = layout.gits if self.keeps_git else []
        stack.enter_context(session.session(self.home, self.workdir, layout.view, own, kept, self.notes))
        return layout

    def _lay_out(self, own: Path, given: Path, for_git: Path) -> Layout:
        home, workdir = self.home, self.workdir
        view = protect.view(home, workdir, own.name, self.settings.reveal)
        if self.keeps_git:
            gits = start.copies(home, workdir, view, for_git)
        else:
            gits = start.restore(home, workdir, view, self.snapshot, for_git)
        return Layout(home, workdir, view, self._readable(), own, given, gits, self.copy, self.is_read_only)

    def _readable(self) -> toolchains.Toolchains:
        """Return what commands may read outside the workdir, and what is hidden in that."""
        tools, settings = toolchains.find(self.settings.read), self.settings
        if not settings.read:
            return tools
        named = {folder.resolve() for folder in settings.read}
        found = {path for folder in named for path in protect.in_readable(self.home, folder, settings.reveal)} - named
        ruled = found | {self.workdir, self.home.path, self.home.sockets}
        hidden = [path for path in sorted(found) if ruled.isdisjoint(path.parents)]
        return replace(tools, hidden=(*tools.hidden, *hidden))

    def _plan(self, layout: Layout, with_launcher: bool) -> Plan:
        from conway.execution.proxy import certificates

        plan = Plan(layout.given, env=self._environment(layout, layout.given if ON_MAC else bubblewrap.GIVEN))
        plan.give("trusted.pem", certificates.bundle(self.policy.has_network))
        if ON_MAC:
            return plan
        plan.argv = bubblewrap.argv(layout, plan)
        if _can_limit_threads():  # the kernel's limit stops a fork bomb between two looks of `limits.Watch`
            plan.argv += ["/usr/bin/prlimit", f"--nproc={_most_threads(self.settings)}"]
        if with_launcher:
            plan.argv += bubblewrap.launcher_argv(plan, self.policy.loopback_ports())
        plan.env |= dict.fromkeys(PROXY_VARIABLES, f"http://127.0.0.1:{bubblewrap.PROXY_PORT}")
        plan.env |= dict.fromkeys(("NO_PROXY", "no_proxy"), "localhost,127.0.0.1,::1")
        return plan

    def _for_one_command(self, stack: ExitStack, layout: Layout, plan: Plan, shell: list[str]) -> Ready:
        stack.callback(scratch.remove, plan.given)
        plan.write_files()
        if not ON_MAC:  # with no launcher it has no network, and a shell is its first process
            return Ready([*plan.argv, "/bin/sh", "-c", '"$@"; exit', "sandbox", *shell], plan.env)
        # Every user of a Mac can reach a port on loopback, so this one has a password.
        server, token = stack.enter_context(socket.create_server(("127.0.0.1", 0))), secrets.token_hex(16)
        stack.enter_context(listener.serving(server, self.policy, self.notes, token))
        proxy = dict.fromkeys(PROXY_VARIABLES, f"http://conway:{token}@127.0.0.1:{(port := server.getsockname()[1])}")
        return Ready(seatbelt.argv(layout, shell, port), plan.env | proxy)

    def _environment(self, layout: Layout, given: Path) -> dict[str, str]:
        home, tmp, path = bubblewrap.HOME, Path("/tmp"), layout.toolchains.path
        if ON_MAC:
            home, tmp, path = (
                layout.scratch / "home",
                layout.scratch / "tmp",
                f"{given}/bin:{seatbelt.search_path(path)}",
            )
        if not os.path.lexists(settings := layout.scratch / "home/.gitconfig"):
            settings.write_text(start.author())  # for a repository that the command makes
        places = {"HOME": str(home), "TMPDIR": str(tmp), "PATH": f"{path}:{home}/.local/bin"}
        trust = dict.fromkeys(TRUST_VARIABLES, f"{given}/trusted.pem")
        return VARIABLES | layout.toolchains.variables | self.policy.indexes.variables | places | trust


def is_waiting(home: Home, task: str) -> bool:
    """Return whether a sandbox waits for a task's next command."""
    return launcher.is_waiting((home.path, task, False))


def release(home: Home, task: str) -> None:
    """End the sandboxes that wait for a task's next command and check, which would otherwise take a minute."""
    for is_check in (False, True):
        if waiting := launcher.take((home.path, task, is_check)):
            threading.Thread(target=waiting.close, daemon=True, name="sandbox").start()


def _has_launcher() -> bool:
    return not ON_MAC and launcher.prctl_number() is not None


@contextmanager
def _setting_up(waiting: Launcher | None) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if waiting:
            waiting.close()
        if isinstance(error, OSError):
            raise not_started(str(error)) from None
        raise


def _within_limit(text: str, plan: Plan) -> str:
    """Return shell text that fits into one argument. Longer text is read from a file."""
    if len(data := os.fsencode(text)) <= MAX_ARGUMENT:
        return text
    path = plan.give("command", data)
    return f'eval "$(cat {shlex.quote(path) if ON_MAC else bubblewrap.GIVEN / "command"})"'


@cache
def _can_limit_threads() -> bool:
    """Before Linux 5.14 the kernel counts all of a user's processes, wherever they run."""
    version = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    return version >= (5, 14) and os.path.exists("/usr/bin/prlimit")


def _most_threads(settings: Sandbox) -> int:
    ceiling = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    return 4 * settings.processes if ceiling == resource.RLIM_INFINITY else min(4 * settings.processes, ceiling)


def search_path(read: Sequence[Path]) -> str:
    """Return the folders in which a command finds programs."""
    return toolchains.find(read).path


def rules(network: bool, settings: Sandbox) -> str:
    """Describe the sandbox to the model."""
    readable = "".join(f", {folder} (read-only)" for folder in settings.read)
    hosts = ", ".join(["package registries", *settings.hosts])
    reach = f"pip, uv and npm can install. Commands can only download, from {hosts}; for other hosts, give `hosts`."
    if network:
        reach = (
            "Public hosts can be reached through $HTTPS_PROXY, so each command is an outside effect. "
            "For one that is no package registry and that the owner did not name, give `hosts`."
        )
    return (
        f"Sandbox: commands see only the workdir{readable} and installed programs. ~ and "
        f"{'$TMPDIR (not /tmp)' if ON_MAC else '/tmp'} last for the task; background processes end with the command. "
        "git can commit, branch and stash as the owner, but runs no hooks and cannot push. .env* and keys are hidden. "
        f"{reach}"
    )


@cache
def problem(home: Home) -> str | None:
    """Why there is no working sandbox. It is found out by really trying to leave one."""
    try:
        fault = _probe(home)
    except (OSError, subprocess.TimeoutExpired) as error:
        fault = str(error)
    if fault and os.strerror(errno.ENOSPC) not in fault and isinstance(busy := not_started(fault), Transient):
        raise busy  # a shortage says nothing about the sandbox; ENOSPC means that user namespaces are switched off
    if sys.platform == "darwin":
        return fault and f"sandbox-exec does not work here ({fault})"
    return fault and (
        f"there is no working sandbox ({fault}). Install bubblewrap (sudo apt install bubblewrap), "
        "allow it user namespaces, and restart Conway"
    )


def _probe(home: Home) -> str | None:
    """Try to reach a file, Conway's own files and another process's environment from inside."""
    # Python, since a Mac hides the environment of its own programs from everyone.
    bystander = [sys.executable, "-IS", "-c", "import sys; sys.stdin.read()"]
    with (
        tempfile.TemporaryDirectory() as temporary,
        subprocess.Popen(bystander, stdin=subprocess.PIPE, env=os.environ | {"PROBE": "canary"}) as other,
    ):
        inside, outside = Path(temporary).resolve() / "in", Path(temporary).resolve() / "out"
        inside.mkdir()
        for canary in (outside, inside / ".env"):
            canary.write_text("canary")
        script = f'cat "$1" .env; echo changed > "$1"; ls "$2"; {READ_ENVIRONMENT} | grep -a canary; echo ok > made'
        shell = ["/bin/sh", "-c", script, "probe", str(outside), str(home.run), str(other.pid)]
        with Confinement(home, Sandbox(), inside).prepare(shell) as ready:
            done = subprocess.run(
                ready.argv, cwd=inside, env=ready.env, capture_output=True, text=True, errors="replace", timeout=20
            )
        if done.stdout or outside.read_text() != "canary":
            return "a test command got out of it"
        return None if (inside / "made").exists() else done.stderr.strip().partition("\n")[0] or "it did not run"

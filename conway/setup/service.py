"""Start Conway at boot: the files under deploy/, filled in for this user, and handed to launchd or systemd."""

import os
import plistlib
import pwd
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from conway.errors import ConwayError
from conway.execution.sandbox import SYSTEM_PATH
from conway.util import locks
from conway.util.text import one_line

LAUNCHD = Path("/Library/LaunchDaemons")
SYSTEMD = Path("/etc/systemd/system")
MAIN, WORKER = "conway", "conway-worker"
START_WITHIN, SETTLED_AFTER = 30, 3
ON_MAC = sys.platform == "darwin"


@dataclass(frozen=True)
class Service:
    command: tuple[str, ...]
    user: str
    user_home: Path
    home: Path
    path: str
    stop_after: float = 30

    @property
    def name(self) -> str:
        return WORKER if self.command[0] == "worker" else MAIN

    @property
    def argv(self) -> list[str]:
        return [sys.executable, "-P", "-m", "conway", *self.command]

    @property
    def variables(self) -> dict[str, str]:
        return {"PATH": self.path, "HOME": str(self.user_home), "CONWAY_HOME": str(self.home)}

    @property
    def stop_within(self) -> int:
        return round(self.stop_after) + 60

    @property
    def log(self) -> Path:
        return self.home / "logs" / f"{self.name}.log"

    @property
    def where_to_look(self) -> str:
        return str(self.log) if ON_MAC else f"journalctl -u {self.name}"


def search_path(path: str) -> str:
    """Return the service's PATH: the owner's and the system's, less what depends on the current folder."""
    entries = [entry for entry in f"{path}:{SYSTEM_PATH}".split(":") if entry.startswith("/")]
    return ":".join(dict.fromkeys(entries))


def for_user(command: tuple[str, ...], user: str) -> Service:
    try:
        folder = Path(pwd.getpwnam(user).pw_dir)
    except KeyError:
        raise ConwayError(f"There is no user {user}") from None
    return Service(command, user, folder, folder / ".conway", search_path(""))


def template(name: str) -> bytes:
    """Return a file of deploy/, which a wheel carries inside the package."""
    package = Path(__file__).parents[1]
    packed = package / "deploy" / name
    return (packed if packed.exists() else package.parent / "deploy" / name).read_bytes()


def paths(name: str) -> list[Path]:
    if ON_MAC:
        return [LAUNCHD / f"local.{name}.plist", LAUNCHD / f"local.{name}.logs.plist"]
    return [SYSTEMD / f"{name}.service"]


def files(service: Service) -> dict[Path, bytes]:
    if not all(word.isprintable() for word in (*service.argv, *service.variables.values())):
        raise ConwayError("PATH or a folder's name has a control character, which a service file cannot hold")
    return dict(zip(paths(service.name), _plists(service) if ON_MAC else [_unit(service)], strict=True))


def _plists(service: Service) -> list[bytes]:
    daemon, rotation = (plistlib.loads(template(f"macmini/{name}.plist")) for name in ("conway", "conway-logs"))
    label, log = f"local.{service.name}", str(service.log)
    daemon |= {
        "Label": label, "UserName": service.user, "ProgramArguments": service.argv,
        "EnvironmentVariables": service.variables | {"LANG": "en_US.UTF-8"}, "WorkingDirectory": str(service.user_home),
        "StandardOutPath": log, "StandardErrorPath": log, "ExitTimeOut": service.stop_within,
    }  # fmt: skip
    rotation |= {"Label": f"{label}.logs", "UserName": service.user}
    rotation["ProgramArguments"][-1] = log
    return [plistlib.dumps(daemon), plistlib.dumps(rotation)]


def _unit(service: Service) -> bytes:
    def quoted(word: str) -> str:
        return '"' + re.sub(r'(["\\])', r"\\\1", word).replace("%", "%%") + '"'

    program, *arguments = service.argv
    values = {
        "User": service.user,
        "Environment": " ".join(quoted(f"{name}={value}") for name, value in service.variables.items()),
        "ExecStart": " ".join([quoted(program), *arguments]),
        "TimeoutStopSec": str(service.stop_within),
        "SyslogIdentifier": service.name,
    }
    lines = template("hetzner/conway.service").decode().splitlines()[1:]
    return "".join(
        f"{key}={values[key]}\n" if (key := line.partition("=")[0]) in values else f"{line}\n" for line in lines
    ).encode()


def installed(name: str) -> dict[str, str] | None:
    """The variables that the service of that name starts with."""
    if not (path := paths(name)[0]).exists():
        return None
    if ON_MAC:
        return dict(plistlib.loads(path.read_bytes()).get("EnvironmentVariables", {}))
    pairs = re.findall(r'"(\w+)=((?:[^"\\]|\\.)*)"', path.read_text())
    return {name: re.sub(r"\\(.)", r"\1", value).replace("%%", "%") for name, value in pairs}


def install(service: Service) -> None:
    """Write the files and start it afresh, so that running this again takes up an upgrade or a new PATH."""
    contents = files(service)
    if not is_possible():
        raise ConwayError("systemd does not run here. Have this machine's own service manager run `conway up`.")
    if (other := (installed(service.name) or {}).get("CONWAY_HOME")) and other != str(service.home):
        raise ConwayError(f"The service is installed for another home, {other}. Run `conway service uninstall` first.")
    if not other and locks.is_held(lock(service.home, service.name)):
        raise ConwayError("Conway already runs here, outside the service. Stop it first, with Ctrl-C or `conway down`.")
    with tempfile.TemporaryDirectory() as temporary:
        for path, content in contents.items():
            (draft := Path(temporary) / path.name).write_bytes(content)
            _as_root("install", "-m", "644", str(draft), str(path))
    if not ON_MAC:
        _as_root("systemctl", "daemon-reload")
        _as_root("systemctl", "enable", service.name)
        _as_root("systemctl", "restart", service.name, timeout=service.stop_within + 60)
        return
    service.log.parent.mkdir(exist_ok=True)
    service.log.touch()
    for path in contents:
        _unload(path, service.stop_within)
        _as_root("launchctl", "enable", f"system/{path.stem}")
        _as_root("launchctl", "bootstrap", "system", str(path))
    _as_root("pmset", "-c", "sleep", "0")
    _as_root("pmset", "-a", "autorestart", "1", must=False)  # a laptop has no such setting


def confirm_start(service: Service) -> None:
    """Wait until the service has stayed up for a while. One that fails at once also holds its lock for a moment."""
    path, deadline, since = lock(service.home, service.name), time.monotonic() + START_WITHIN, time.monotonic()
    while (now := time.monotonic()) - since < SETTLED_AFTER:
        if now > deadline:
            raise ConwayError(f"The service is installed, but does not stay up. See why in: {service.where_to_look}")
        if not locks.is_held(path):
            since = now
        time.sleep(0.05)


def uninstall(name: str) -> bool:
    """Stop and remove a service, and return whether it was installed. Conway's home stays as it is."""
    found = [path for path in paths(name) if path.exists()]
    for path in found:
        if ON_MAC:
            _unload(path, 600)
        else:
            _as_root("systemctl", "disable", "--now", name)
        _as_root("rm", "-f", str(path))
    if found and not ON_MAC:
        _as_root("systemctl", "daemon-reload")
    return bool(found)


def lock(home: Path, name: str) -> Path:
    """The file that is locked while the service runs."""
    return home / "run" / ("remote.lock" if name == WORKER else "up.lock")


def is_possible() -> bool:
    return ON_MAC or Path("/run/systemd/system").is_dir()


def _unload(path: Path, within: float) -> None:
    """Unload the service, and wait until it has gone.

    launchd may answer before the job has gone, and refuses to load it again until then.
    """
    _as_root("launchctl", "bootout", f"system/{path.stem}", must=False)
    deadline = time.monotonic() + within
    while _as_root("launchctl", "print", f"system/{path.stem}", must=False) and time.monotonic() < deadline:
        time.sleep(0.5)


def _as_root(*argv: str, must: bool = True, timeout: float = 600) -> bool:
    if os.geteuid() and not shutil.which("sudo"):
        raise ConwayError("This needs sudo, which is not installed. As root, run: conway service install --user NAME")
    command = ["sudo", *argv] if os.geteuid() else list(argv)
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ConwayError(f"`{' '.join(command)}` failed: {error}") from None
    if must and done.returncode:
        raise ConwayError(f"`{' '.join(command)}` failed: {one_line(done.stderr, 300)}")
    return not done.returncode

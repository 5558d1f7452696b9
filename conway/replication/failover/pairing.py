"""Setting a pair up, over the owner's own SSH login. The replication key can do none of this."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from conway import registry
from conway.context import Runtime
from conway.errors import ConwayError
from conway.models import routes
from conway.replication import config_sync, litestream, replace
from conway.replication.failover import control, epochs, handover, ssh, ssh_command, state
from conway.replication.failover.protocol import Primary, Standby, kept
from conway.settings.edit import set_variable
from conway.settings.home import Home, read_text, write_text
from conway.settings.load import read_env
from conway.settings.schema import Settings
from conway.settings.secrets import variable
from conway.supervisor import children
from conway.util import locks
from conway.util.text import one_line

MARK = "conway-replication"


AUTHORIZED_KEYS = ".ssh/authorized_keys"
OLD_SSH_COMMAND = "conway.cluster.failover.door"
TARGET = re.compile(r"(?:(\w[\w.-]*)@)?(?:\[([0-9a-fA-F:.]+)\]|(\w[\w.-]*))(?::(\d{1,5}))?")
OF_ONE_MACHINE = ("CONWAY_BROKER_URL", "CONWAY_FAILOVER__LITESTREAM", "CONWAY_HOME")


def init(rt: Runtime, target: str, options: list[str], program: str, confined: bool = True) -> str:
    home, folder, paired = rt.home, state.folder(rt.home), state.role(rt.home)
    if not (parts := TARGET.fullmatch(target.strip())):
        raise ConwayError(f"{target!r} is not an address such as conway@standby.example.com or conway@192.0.2.7:2222")
    if paired == "standby":
        raise ConwayError("This is the standby. Run `conway standby init` on the primary.")
    litestream.program(rt.config)
    user, host, port = parts[1], parts[2] or parts[3], parts[4]
    login = [*options, *(["-l", user] if user else []), *(["-p", port] if port else []), "--", host]
    resolved = dict(line.partition(" ")[::2] for line in _run(["ssh", "-G", *login]).splitlines())
    if "proxyjump" in resolved or "proxycommand" in resolved:
        raise ConwayError("Litestream cannot go through a jump host. Give an address that this machine reaches itself.")
    where = (resolved["user"], resolved["hostname"], int(resolved["port"]))
    if paired and where != ((old := ssh.Address.read(home)).user, old.host, old.port):
        raise ConwayError(f"This primary has a standby at {old.host}. Run `conway standby detach` first.")
    folder.mkdir(0o700, exist_ok=True)
    if not (folder / "key").exists():
        _run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", MARK, "-f", str(folder / "key")])
    brings_work = not paired and replace.last_task(rt.journal) > 0
    request = {"key": (folder / "key.pub").read_text(), "brings_work": brings_work, "confined": confined}
    there = _remote(login, program, "accept", request)
    waiting = handover.write_off(rt) if paired and _lost_work(home, there["seen"]) else ""
    ssh.Address(*where, there["host_keys"], there["root"], login, program).write(home)
    ssh.try_key(home)
    if paired:
        return f"The standby is set up again.{waiting}"
    adopts = not brings_work and tuple(there["seen"]) > handover.position(rt)
    if adopts:
        (folder / "new").touch()
    else:  # whatever the standby remembers from before is behind this journal
        with rt.journal.write(durable=True):
            rt.journal.run("UPDATE pulse SET epoch = max(epoch, ?) + 1", there["epoch"])
    state.save(home, "primary", kept(Primary(following=adopts, promised=not adopts)))
    is_needed = {
        "`conway standby sync`": not adopts,
        "`conway standby run` on the standby": not there["running"],
        "`conway up`": not locks.cluster_is_up(home),
        "`conway failback`": adopts,
    }
    steps = [step for step, needed in is_needed.items() if needed]
    first = "This machine will take up the standby's journal." if adopts else "The standby is set up."
    return f"{first} Next: {', then '.join(steps)}."


def _lost_work(home: Home, seen: list[int]) -> bool:
    """Whether the standby was rebuilt, and may have worked before that. It will let any journal lead."""
    promised = Primary(**state.saved(home, "primary")).promised
    return not any(seen) and not promised and (control.status(home) or {})["lease_s"] is None


def become_standby(rt: Runtime) -> None:
    home = rt.home
    if state.role(home) == "primary" or (
        state.role(home) is None and (locks.cluster_is_up(home) or replace.last_task(rt.journal))
    ):
        raise ConwayError(f"{home.path} is in use by a Conway of its own. A standby needs an empty home.")
    litestream.program(rt.config)
    children.redis(home)
    if state.role(home) is None:
        state.save(home, "standby", kept(Standby()))
    epochs.root(home).mkdir(exist_ok=True)
    # The primary's key names the module that it may run, which had another name in version 0.1.
    if (path := Path.home() / AUTHORIZED_KEYS).exists() and OLD_SSH_COMMAND in (keys := path.read_text()):
        write_text(path, keys.replace(OLD_SSH_COMMAND, ssh_command.__name__))


def accept(rt: Runtime, request: dict[str, Any]) -> dict[str, Any]:
    """On the standby: let a primary's key in, in place of any earlier one."""
    home = rt.home
    if not (key := re.match(r"ssh-ed25519 [A-Za-z0-9+/=]+(?= |$)", request["key"])):
        raise ConwayError("That is not an ed25519 public key")
    become_standby(rt)
    _run(ssh_command.sftp(home, request["confined"]))  # with no input it ends at once, if it can start
    now, saved = control.status(home) or {}, Standby(**state.saved(home, "standby"))
    if request["brings_work"] and (now["armed"] or saved.phase not in ("idle", "watching")):
        raise ConwayError(
            "It is at work for another journal. To take that one up, run init from an empty CONWAY_HOME. "
            f"To drop it, stop the standby and remove {home.path} there."
        )
    *_, address, port = os.environ.get("SSH_CONNECTION", "localhost 22").split()
    scanned = _run(["ssh-keyscan", "-p", port, "-t", "ecdsa,rsa,ed25519", address]).splitlines()
    argv = [
        sys.executable,
        "-P",
        "-m",
        ssh_command.__name__,
        str(home.path),
    ]
    if not request["confined"]:
        argv.append(ssh_command.UNCONFINED)
    command = shlex.join(argv).replace('"', '\\"')
    path = Path.home() / AUTHORIZED_KEYS
    path.parent.mkdir(0o700, exist_ok=True)
    others = [line for line in (path.read_text() if path.exists() else "").splitlines() if not line.endswith(MARK)]
    write_text(path, "\n".join([*others, f'restrict,command="{command}" {key[0]} {MARK}\n']))
    return {
        "host_keys": [line.split(maxsplit=1)[1] for line in scanned if not line.startswith("#")],
        "root": str(epochs.root(home)), "epoch": saved.epoch, "seen": saved.seen, "running": now["phase"] != "down",
    }  # fmt: skip


def variables(rt: Runtime) -> dict[str, str]:
    """All of .env, passwords in the settings, and what Conway itself reads from the environment."""
    declared = {*map(variable, rt.settings.secrets), *(f"CONWAY_{name.upper()}" for name in Settings.model_fields)}
    declared |= {name for provider in routes.providers(rt) for name in provider.variables}
    prefixes = rf"({'|'.join(registry.INTEGRATIONS).upper()})_|CONWAY_\w+__"
    if rt.settings.failover.witness_url or rt.settings.failover.backup_url:
        declared |= {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION", "AWS_ENDPOINT_URL"}
    given = {name: text for name, text in os.environ.items() if text and (re.match(prefixes, name) or name in declared)}
    stored = {variable(name): text for name, text in read_env(rt.home).items()}
    written = config_sync.hidden(rt, read_text(rt.home.toml)) if rt.home.toml.exists() else {}
    return {name: text for name, text in (written | stored | given).items() if name not in OF_ONE_MACHINE}


def sync(rt: Runtime) -> list[str]:
    if state.role(rt.home) != "primary":
        raise ConwayError("Run this on a primary, after `conway standby init USER@HOST`")
    at, sent = ssh.Address.read(rt.home), variables(rt)
    _remote(at.login, at.program, "receive", sent)
    return sorted(sent)


def receive(home: Home, sent: dict[str, str]) -> dict[str, Any]:
    """Store the primary's keys on the standby. A key that the owner removed goes here too."""
    if state.role(home) != "standby":
        raise ConwayError(f"{home.path} is not a standby")
    for name in read_env(home).keys() - sent.keys() - set(OF_ONE_MACHINE):
        set_variable(home, name, None)
    for name, text in sent.items():
        set_variable(home, name, text)
    return {}


def _remote(login: list[str], program: str, command: str, request: Any) -> Any:
    argv = ["ssh", "-T", "-oConnectTimeout=15", *login, f"{program} standby {command}"]
    try:
        return json.loads(_run(argv, json.dumps(request)).splitlines()[-1])  # a login script may print first
    except (ValueError, IndexError):
        raise ConwayError(f"`{program}` on the standby gave no answer that Conway understands") from None
    except ConwayError as error:
        raise ConwayError(f"The standby: {str(error).removeprefix('conway: ')}") from None


def _run(argv: list[str], text: str = "") -> str:
    try:
        done = subprocess.run(argv, input=text, capture_output=True, text=True, errors="replace", timeout=180)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ConwayError(f"{argv[0]}: {getattr(error, 'strerror', 'it did not end in time')}") from None
    if done.returncode:
        raise ConwayError(one_line(done.stderr.strip().rpartition("\n")[2], 400) or f"{argv[0]} failed")
    return done.stdout

"""Upgrade a released pair by the documented steps, and count what it kept: python -m bench.upgrade [COMMIT]

Each node gets the release from this repository's history, and then this checkout, through `deploy/install-conway`.
So it needs the package index, and takes minutes. Only the `conway` command is used.
"""

import getpass
import json
import os
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from conway.replication.drill.nodes import LocalPair
from tests.support.harness import REPOSITORY

RELEASE = "bdab03f"


def install(clone, node):
    subprocess.run([clone / "deploy/install-conway", sys.executable, node.user / "venv"], check=True, stdout=sys.stderr)


def program(node):
    return str(node.user / "venv/bin/conway")


def restart(node):
    if node.process and node.process.poll() is None:
        node.process.terminate()
        node.process.wait(120)
    node.start(program(node), *(["up"] if node.name == "primary" else ["standby", "run"]))


def upgrade(pair, release):
    primary, standby, effects, names = pair.primary, pair.standby, pair.folder / "effects", {}

    def conway(*args, node=primary):
        return node.run(program(node), *map(str, args))

    def add(name, node=primary):
        (path := pair.folder / f"{name}.md").write_text(
            f"---\nnode: any\nsteps: ['echo {name} | tee -a {effects}']\n---\n"
        )
        names[name] = int(conway("add", "-f", path, node=node))

    def work(name, node=primary):
        add(name, node)
        conway("wait", names[name], node=node)

    def arm():
        pair.wait(lambda: pair.armed() or primary.status()["phase"] == "active", "the pair to settle")
        if not pair.armed():  # the restart outlasted the seal
            conway("failback")
        pair.wait(pair.armed, "the standby to arm")
        return primary.status()["epoch"]

    for node in (standby, primary):
        install(release, node)
    target, config = f"{getpass.getuser()}@127.0.0.1:{pair.listen()}", pair.sshd.user / "ssh_config"
    conway("standby", "init", target, "--ssh-config", config, "--program", program(standby))
    restart(standby)
    restart(primary)
    arm()
    work("released")
    conway("cron", "add", "daily", "--every", "1d", "-f", pair.folder / "released.md")
    conway("drill")  # so that both have led, and each has a journal of the old format
    epochs = [arm()]

    install(REPOSITORY, standby)
    restart(standby)
    epochs.append(arm())
    work("mixed")
    conway("pause")
    add("queued")

    install(REPOSITORY, primary)
    restart(primary)
    epochs.append(arm())
    conway("resume")
    conway("wait", names["queued"])

    primary.cut_power()
    pair.wait(lambda: standby.status()["active"], "the standby to take over")
    work("promoted", standby)
    restart(primary)
    epochs.append(arm())
    work("back")

    assert epochs == sorted(set(epochs)), epochs
    assert effects.read_text().split() == list(names)
    for name, task_id in names.items():
        assert json.loads(conway("show", task_id, "--json"))["result"].strip() == name
    assert "daily" in conway("cron", "list")
    assert not any("Traceback" in node.log.read_text() for node in (primary, standby))
    return {"epochs": epochs, "tasks_kept": len(names), "effects": len(effects.read_text().split())}


def main(commit):
    os.environ["PATH"] += f":{Path(sys.executable).parent}"  # the nodes' own environments have no Litestream
    with (
        tempfile.TemporaryDirectory(prefix="conway-bench-", dir="/tmp") as folder,
        closing(LocalPair(Path(folder), "")) as pair,
    ):
        (release := pair.folder / "release").mkdir()
        archive = subprocess.check_output(["git", "archive", commit], cwd=REPOSITORY)
        subprocess.run(["tar", "-x"], input=archive, cwd=release, check=True)
        try:
            print(json.dumps(upgrade(pair, release)))
        except BaseException as error:
            error.add_note("".join(node.log.read_text() for node in (pair.primary, pair.standby) if node.process))
            raise


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else RELEASE)

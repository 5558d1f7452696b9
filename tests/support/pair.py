"""A real pair: Litestream, sshd and Redis, each node in namespaces of its own, with short timers."""

import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from itertools import groupby
from pathlib import Path

import psutil

from conway.errors import ConwayError
from conway.replication.drill.nodes import CONWAY, LocalPair
from conway.replication.drill.workload import Workload
from conway.replication.failover import commands, state
from tests.support import s3

SETTINGS = 'min_free_mb = 1\n[failover]\nlease = "4s"\nseal = "5s"\nfailback_after = "1h"'
STANDBY, BUCKET = "10.77.0.2", "10.79.0.1"
# Litestream, except that a file can hold one of its commands back, so that a crash can be placed exactly.
LITESTREAM = """#!/bin/sh
if [ -e "$HOME/hold-$1" ]; then touch "$HOME/held-$1"; while [ -e "$HOME/hold-$1" ]; do sleep 0.1; done; fi
exec {} "$@"
"""


def sh(*argv):
    return subprocess.run(argv, check=True, capture_output=True, text=True, timeout=60).stdout


class Pair(LocalPair):
    def __init__(self, stack, with_bucket=False, settings=SETTINGS, prepare=lambda pair: None):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="conway-pair-", dir="/tmp")))
        holders = []
        for _ in range(2):
            argv = ["unshare", "--net", "--mount", "sh", "-c", "echo; exec cat"]
            holders.append(stack.enter_context(subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)))
            holders[-1].stdout.readline()
        self.networks = [f"/proc/{holder.pid}/ns/net" for holder in holders]
        self.inside = [["nsenter", "--net", "--mount", "-t", str(holder.pid)] for holder in holders]
        sh("ip", "link", "add", "wire", "netns", str(holders[0].pid), "type", "veth", "peer", "name", "wire", "netns",
           str(holders[1].pid))  # fmt: skip
        for n, enter in enumerate(self.inside, 1):
            sh(*enter, "sh", "-ec", f"ip addr add 10.77.0.{n}/24 dev wire; ip link set wire up; ip link set lo up")
        own_processes = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
        super().__init__(folder, settings, [[*enter, *own_processes] for enter in self.inside])
        stack.callback(self.close)
        self.load = stack.enter_context(closing(Workload(folder)))
        wrapper = folder / "litestream"
        wrapper.write_text(
            LITESTREAM.format(shutil.which("litestream") or Path(sys.executable).with_name("litestream"))
        )
        wrapper.chmod(0o755)
        for node in (self.primary, self.standby):
            node.env["CONWAY_FAILOVER__LITESTREAM"] = str(wrapper)
        self.standby.env["CONWAY_MIN_FREE_MB"] = "1"
        # The standby's replica and state are on a small disk. From outside, only its role shows.
        self.disk = state.folder(self.standby.home)
        self.disk.mkdir()
        (self.disk / "standby.json").touch()
        sh(*self.inside[1], "mount", "-t", "tmpfs", "-o", "size=200m", "disk", str(self.disk))
        if with_bucket:
            self.add_bucket(stack)
        prepare(self)
        self.port = self.listen(STANDBY)
        self.pair(STANDBY, self.port)
        self.standby.start()
        self.primary.start()

    def add_bucket(self, stack):
        """Put a witness and a backup on a third machine, which each node reaches over a wire of its own."""
        argv = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        holder = stack.enter_context(subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        holder.stdout.readline()
        there = ["nsenter", "--net", "-t", str(holder.pid)]
        sh(*there, "sh", "-ec", f"ip link set lo up; ip addr add {BUCKET}/32 dev lo")
        for n, enter in enumerate(self.inside, 1):
            sh(
                *enter,
                "sh",
                "-ec",
                f"ip link add cloud type veth peer name to{n} netns {holder.pid}; ip link set cloud up",
            )
            sh(*there, "sh", "-ec", f"ip link set to{n} up; ip addr add 10.78.{n}.1/24 dev to{n}")
            sh(*enter, "sh", "-ec", f"ip addr add 10.78.{n}.2/24 dev cloud; ip route add {BUCKET} via 10.78.{n}.1")
        self.bucket = stack.enter_context(s3.serving(self.folder / "s3", BUCKET, there))
        urls = f'witness_url = "{self.bucket.url("witness")}"\nbackup_url = "{self.bucket.url("backup")}"\n'
        toml = self.primary.home.toml
        toml.write_text(toml.read_text().replace("[failover]\n", f"[failover]\n{urls}"))
        for node in (self.primary, self.standby):
            node.home.env.write_text("".join(f"{name}={value}\n" for name, value in s3.KEYS.items()))

    def conway(self, node, *args):
        return node.run(*CONWAY, *args)

    def partition(self, *hooks):
        """Drop what reaches the standby ("input"), or what leaves it ("output"). With neither, heal."""
        rule = "chain {0} {{ type filter hook {0} priority 0; {1}ifname wire drop; }}; "
        chains = "".join(rule.format(hook, hook[0]) for hook in hooks)
        sh(*self.inside[1], "nft", f"flush ruleset; table inet cut {{ {chains} }}")

    def saved_by_standby(self):
        return json.loads(sh(*self.inside[1], "cat", str(self.disk / "standby.json")))

    def phase(self, *phases):
        self.wait(lambda: self.standby.status()["phase"] in phases, f"the standby to be {phases}")

    def works(self, node):
        done = self.load.by(node)
        if node is self.standby:
            # A takeover may leave every task with an unknown step, and so nothing to go on with.
            self.phase("active")
            self.wait(lambda: state.permit(node.home).mode == "open", "the standby to take work")
            self.add(node)
            if not self.load.feeds(node):
                self.load.forget(node)
        self.wait(lambda: self.load.by(node) >= done + 3, f"the {node.name} to work")

    def add(self, node):
        """On a busy machine, the standby's word may not come in time."""

        def is_acknowledged():
            with suppress(ConwayError):
                return self.load.add(node) is None

        self.wait(is_acknowledged, f"the {node.name} to take a task")

    def rearm(self):
        """Bring the work back, if it moved. On a busy machine, a mere restart can outlast the seal."""
        self.wait(lambda: self.armed() or self.primary.status()["phase"] == "active", "the pair to settle")
        if self.primary.status()["phase"] == "active":
            commands.failback(self.primary.home, print)
        self.wait(self.armed, "the standby to arm again")

    def restart_primary(self):
        self.primary.cut_power()
        self.primary.start()
        self.rearm()

    def begin(self):
        self.wait(self.armed, "the standby to arm")
        self.start = len(self.load.lines())
        self.load.feed(self.primary, backlog=18)
        self.works(self.primary)

    def turns(self):
        return [node for node, _ in groupby(node for _, node in self.load.lines()[self.start :])]

    def superseded(self):
        """The standby leads and the primary knows it. Until now each has had exactly one turn."""
        self.wait(lambda: state.permit(self.primary.home).superseded, "the primary to step down")
        self.load.stop()
        self.wait(lambda: self.load.settled(self.standby), "the standby to finish")
        assert self.turns() == ["primary", "standby"]

    def end(self, *turns):
        self.load.stop()
        self.rearm()
        self.add(self.primary)
        self.wait(lambda: self.load.settled(self.primary), "the primary to finish")
        tally = self.load.tally()
        assert (tally["lost"], tally["repeated"]) == (0, 0), tally
        assert self.turns() == list(turns or ("primary", "standby", "primary"))

    def reboot_standby(self):
        self.standby.cut_power()
        self.sshd.cut_power()
        self.sshd.log.write_text("")
        self.sshd.start(*self.sshd_argv)
        self.standby.start()

    def hold(self, node, command):
        (node.user / f"held-{command}").unlink(missing_ok=True)
        (node.user / f"hold-{command}").touch()

    def crash_when_held(self, node, command):
        self.wait((node.user / f"held-{command}").exists, f"Litestream's {command}")
        node.cut_power()
        (node.user / f"hold-{command}").unlink()

    def programs(self, node):
        family = psutil.Process(node.process.pid).children(True)
        found = {}
        for child in family:
            with suppress(psutil.Error):
                found[" ".join(child.cmdline())] = child
        return found

"""A real pair: Litestream, sshd and Redis, each node in namespaces of its own, with short timers.

Every scenario runs under load, and is judged by a file outside both nodes to which each step appends.
"""

import json
import shutil
import signal
import subprocess
import sys
import time
import tomllib

import psutil
import pytest

from conway.errors import ConwayError
from conway.journal import faults, tasks
from conway.replication.drill.nodes import send
from conway.replication.failover import commands, state
from tests.support.pair import STANDBY, Pair, sh
from tests.support.trio import damage_the_journal

pytestmark = pytest.mark.timeout(300)


@pytest.fixture
def pair(pairs, request):
    """One pair serves test after test, as a real one meets fault after fault. After a failure there is a new one."""
    stack, spare = pairs
    pair, failed = spare.pop() if spare else Pair(stack), request.session.testsfailed
    yield pair
    for node in (pair.primary, pair.standby):
        print(node.name, log := node.log.read_text(), sep="\n")
        node.log.write_text("")  # or the next test would find this one's notices
        assert "Traceback" not in log and "Downloading" not in log
    spare.append(pair) if request.session.testsfailed == failed and pair.armed() else stack.close()


def test_power_loss_then_a_stale_reboot_and_the_automatic_way_back_under_steady_load(pair):
    pair.begin()
    assert not any(word in name for name in pair.programs(pair.standby) for word in ("redis", "worker", "beat"))
    shown = pair.conway(pair.primary, "status")
    assert all(word in shown for word in ("Role: primary, epoch", "lease", "replication lag", "is armed"))
    with pytest.raises(ConwayError, match="not active"):
        pair.conway(pair.standby, "add", "--step", "true")
    pair.primary.cut_power()
    with pytest.raises(ConwayError, match="other node may be active"):
        pair.conway(pair.primary, "run", "--step", f"echo alone primary >> {pair.load.file}")
    pair.works(pair.standby)

    # It comes back with its old journal, full of work that is done by now, and cannot ask.
    pair.partition("input", "output")
    pair.primary.env["CONWAY_FAILOVER__FAILBACK_AFTER"] = "1s"
    pair.primary.start()
    pair.wait(lambda: "has lost touch with its standby" in pair.primary.log.read_text(), "the alarm")
    pair.wait(lambda: pair.primary.home.run.joinpath("tick").exists(), "its worker, which listens for commands")
    pair.load.stop()
    pair.load.feed(pair.standby, backlog=36)
    pair.works(pair.standby)
    assert pair.turns() == ["primary", "standby"]
    pair.partition()
    pair.wait(pair.armed, "the automatic failback")
    pair.end()
    assert "The standby has taken over" in pair.standby.log.read_text()
    pair.wait(lambda: "The primary is active again" in pair.primary.log.read_text(), "the owner to be told")
    del pair.primary.env["CONWAY_FAILOVER__FAILBACK_AFTER"]
    pair.restart_primary()


@pytest.mark.parametrize("hook", ["input", "output"])
def test_a_partition_in_one_direction(pair, hook):
    pair.begin()
    started, finish = pair.folder / f"started-{hook}", pair.folder / f"finish-{hook}"
    slow = f"echo x >> {started}; until test -e {finish}; do sleep 0.2; done; echo finished > {finish}"
    pair.conway(pair.primary, "add", "--priority", "urgent", "--step", slow)
    pair.wait(started.exists, "the slow command")
    pair.partition(hook)
    pair.works(pair.standby)
    pair.partition()
    pair.superseded()
    finish.touch()  # neither the lapsed lease nor the takeover has ended it
    pair.wait(finish.read_text, "the slow command to finish")
    pair.end()
    assert started.read_text() == "x\n"
    journal = pair.load.runtime(pair.primary).journal
    (slow_task,) = [task for task in tasks.recent(journal, 1000) if str(finish) in task.goal]
    pair.wait(lambda: tasks.get(journal, slow_task.id).state == "done", "the primary's word to settle it")


def test_a_frozen_primary_wakes_after_the_takeover(pair):
    pair.begin()
    # Its steps are caught inside the gate, where it is hardest: their acknowledgements come after the thaw.
    # The supervisor stops with Litestream, or it would replace it.
    programs = pair.programs(pair.primary)
    send(
        first := [programs[name] for name in programs if " replicate " in name or name.endswith(" up")], signal.SIGSTOP
    )
    assert len(first) >= 2
    time.sleep(1.5)  # effects that had passed the gate end, and the next ones wait in it for up to 2 s
    frozen = pair.primary.freeze()
    pair.works(pair.standby)
    send(frozen[::-1], signal.SIGCONT)
    pair.superseded()
    pair.end()


def test_a_standby_that_reboots_is_disarmed_and_one_that_stops_cleanly_pauses_nothing(pair):
    pair.begin()
    epoch = pair.primary.status()["epoch"]
    pair.partition("input")
    pair.reboot_standby()
    pair.phase("idle")
    time.sleep(6)  # longer than the seal: nothing happening is the point
    assert pair.standby.status()["phase"] == "idle" and not pair.primary.status()["active"]
    with pytest.raises(ConwayError, match="not armed"):
        pair.conway(pair.standby, "promote")
    pair.partition()
    pair.wait(pair.armed, "the standby to arm")
    assert pair.primary.status()["epoch"] > epoch

    psutil.Process(pair.standby.process.pid).children()[0].terminate()
    assert pair.standby.process.wait(30) == 0
    pair.wait(lambda: state.permit(pair.primary.home).mode == "open", "the primary to have the promise")
    pair.sshd.cut_power()
    pair.works(pair.primary)
    pair.reboot_standby()
    pair.end("primary")


def test_crashes_during_promotion_and_during_failback(pair):
    pair.begin()
    pair.hold(pair.standby, "restore")
    commands.control.ask(pair.standby.home, "promote")
    pair.crash_when_held(pair.standby, "restore")
    pair.reboot_standby()
    pair.works(pair.standby)
    pair.superseded()

    # The standby dies with the journal on offer.
    frozen = pair.primary.freeze()
    commands.control.ask(pair.standby.home, "failback")
    pair.phase("offering")
    pair.reboot_standby()
    send(frozen[::-1], signal.SIGCONT)
    pair.wait(lambda: pair.standby.status()["active"], "the standby to lead again")
    pair.load.feed(pair.standby, backlog=9)
    pair.works(pair.standby)

    # The primary dies with the journal and a new epoch in hand, before it has uploaded anything.
    pair.hold(pair.primary, "replicate")
    pair.wait(lambda: pair.primary.status()["phase"] == "active", "the primary to hear of it")
    commands.control.ask(pair.primary.home, "failback")
    pair.crash_when_held(pair.primary, "replicate")
    assert pair.standby.status()["phase"] == "watching"
    pair.wait(lambda: pair.standby.status()["active"], "the standby to fall back on its own journal")
    pair.works(pair.standby)
    pair.primary.start()
    pair.superseded()
    pair.end()


def test_a_full_disk_on_the_standby_disarms_it_and_the_primary_goes_on(pair):
    pair.begin()
    filler = str(pair.disk / "filler")
    assert "No space left" in sh(*pair.inside[1], "sh", "-c", f"cat /dev/zero 2>&1 > {filler}; true")
    pair.wait(lambda: "disk is too full" in pair.primary.status()["summary"], "the primary to hear of it")
    pair.works(pair.primary)
    pair.wait(lambda: "The primary goes on alone" in pair.primary.log.read_text(), "the owner to be told")
    sh(*pair.inside[1], "rm", filler)
    pair.end("primary")


def test_a_damaged_journal_never_replaces_the_standbys_copy_and_is_repaired_from_it(pair):
    pair.begin()
    damage_the_journal(pair)
    assert "This journal is damaged" in pair.primary.status()["summary"]
    pair.end()
    assert faults.check(pair.primary.home, 60) == "ok"


def test_forget_under_load_reaches_the_standby(pair):
    pair.begin()
    secret = json.loads(pair.conway(pair.primary, "run", "--json", "--step", "echo xqzsecret"))["id"]
    epoch = pair.primary.status()["epoch"]
    assert json.loads(pair.conway(pair.primary, "forget", str(secret), "--json"))["still_in"] == []
    replica = ("ls", str(pair.disk / "replica"))
    pair.wait(lambda: f"data-{epoch}" not in sh(*pair.inside[1], *replica).split(), "the old epoch to go")
    pair.works(pair.primary)
    pair.load.stop()
    # By another process: closing a file here would drop this one's locks on the journal.
    homes = [str(node.home.path) for node in (pair.primary, pair.standby)]
    assert not sh(*pair.inside[1], "sh", "-c", 'grep -rls xqzsecret "$@"; true', "sh", *homes)
    pair.end("primary")  # the next test restores this epoch


def test_the_drill_on_a_real_pair_and_what_travels(pair):
    primary, standby = pair.primary, pair.standby
    pair.wait(pair.armed, "the standby to arm")
    primary.home.env.write_text("SYNCED_TOKEN=made-up-first-value\n")
    assert "made-up-first-value" not in pair.conway(primary, "standby", "sync")
    with primary.home.env.open("a") as file:
        file.write("LATER_TOKEN=made-up-second-value\n")
    with primary.home.toml.open("a") as file:
        file.write('[commands.prune]\nrun = "true"\n[commands.ping]\nrun = "true"\nnode = "any"\n')
    (primary.user / "clean.md").write_text("---\nsteps: [echo clean]\n---\n")
    pair.conway(primary, "cron", "add", "clean", "--every", "1d", "-f", str(primary.user / "clean.md"))
    journal = pair.load.runtime(primary).journal
    pair.wait(lambda: journal.value("SELECT count(*) FROM files WHERE text LIKE '%echo clean%'"), "the files to travel")
    jobs = (primary.home.path / "CRON.json").read_text()

    found = json.loads(pair.conway(primary, "drill", "--json"))
    assert [line.split(":")[0] for line in found["obstacles"]] == [
        "Whatever needs LATER_TOKEN", "The command prune", f"The task file {primary.user}/clean.md",
    ]  # fmt: skip
    assert "[commands.ping]" in standby.home.toml.read_text()
    assert standby.home.env.read_text() == "SYNCED_TOKEN='made-up-first-value'\n"
    assert (primary.home.path / "CRON.json").read_text() == jobs
    assert not any(b"made-up" in path.read_bytes() for path in standby.home.path.glob("journal.db*"))
    pair.wait(pair.armed, "the standby to arm again")


def test_the_replication_key_only_replicates_and_the_host_key_is_pinned(pair):
    pair.wait(pair.armed, "the standby to arm")
    folder, home = state.folder(pair.primary.home), pair.standby.home.path
    (home / "private").write_text("x")
    options = ["-F", "/dev/null", "-i", str(folder / "key"), f"-oPort={pair.port}", "-oHostKeyAlias=standby",
               f"-oUserKnownHostsFile={folder}/known_hosts", "-oBatchMode=yes", "-oIdentitiesOnly=yes"]  # fmt: skip

    def over(program, *args, text=""):
        argv = [*pair.inside[0], program, *options, *args]
        return subprocess.run(argv, input=text, capture_output=True, text=True, timeout=60)

    assert "can only replicate" in over("ssh", STANDBY, "true").stderr
    assert "live-" in over("sftp", "-b", "-", STANDBY, text=f"ls {pair.disk}/replica").stdout
    for command in (f"get {home}/private /dev/null", f"mkdir {home}/new", f"symlink {home} {pair.disk}/replica/link"):
        assert over("sftp", "-b", "-", STANDBY, text=command).returncode, command

    address = json.loads((folder / "address.json").read_text())
    sh("ssh-keygen", "-q", "-N", "", "-t", "ecdsa", "-f", str(pair.folder / "other"))
    address["host_keys"] = [(pair.folder / "other.pub").read_text().strip()]
    wrong = pair.folder / "wrong"
    shutil.copytree(folder, wrong / "failover")
    check = (
        "import json, sys, pathlib; from conway.replication import litestream;"
        "from conway.replication.failover import ssh;"
        "from conway.settings.load import Home, load; home = Home(pathlib.Path(sys.argv[1]));"
        "ssh.Address(**json.loads(sys.argv[2])).write(home);"
    )
    attempts = {
        "ssh.try_key(home)": "HOST IDENTIFICATION HAS CHANGED",
        "litestream.holds_data(load(home), ssh.replica(home, 1))": "host key mismatch",
    }
    for attempt, said in attempts.items():
        argv = [*pair.inside[0], sys.executable, "-c", check + attempt, str(wrong), json.dumps(address)]
        assert said in subprocess.run(argv, capture_output=True, text=True, timeout=60).stderr


def test_detach_is_the_way_out_when_the_standby_is_gone_and_it_can_be_paired_again(pair):
    pair.begin()
    pair.standby.cut_power()
    pair.wait(lambda: "would not take over" in pair.primary.log.read_text(), "the owner to be told")
    pair.sshd.cut_power()
    pair.wait(lambda: not pair.primary.status()["active"], "the lease to run out")
    with pytest.raises(ConwayError, match="add --force"):
        pair.conway(pair.primary, "standby", "detach")
    from_chat = pair.load.runtime(pair.primary).node.commands()
    assert "cannot be reached" in from_chat["promote"]()
    assert "is detached" in from_chat["detach"]() and state.role(pair.primary.home) is None
    pair.works(pair.primary)
    pair.reboot_standby()
    pair.wait(lambda: "listening" in pair.sshd.log.read_text(), "sshd")
    pair.pair(STANDBY, pair.port)
    pair.end("primary")
    assert (pair.standby.user / ".ssh/authorized_keys").read_text().count("\n") == 1


def test_both_machines_fail_and_a_new_primary_takes_up_the_journal(pair):
    primary, standby = pair.primary, pair.standby
    pair.wait(pair.armed, "the standby to arm")
    pair.conway(primary, "pause")
    queued = int(pair.conway(primary, "add", "--step", "echo once"))
    primary.cut_power()
    pair.reboot_standby()
    pair.phase("idle")
    pair.conway(standby, "promote", "--force")
    assert json.loads(pair.conway(standby, "show", str(queued), "--json"))["state"] == "waiting"

    settings = primary.home.toml.read_text()
    pair.load.close()
    shutil.rmtree(primary.home.path)
    pair.pair(STANDBY, pair.port)
    primary.start()
    pair.wait(lambda: primary.status()["phase"] == "active", "the new primary to start")
    pair.conway(standby, "failback")
    pair.wait(pair.armed, "the standby to arm")
    assert tomllib.loads(settings)["failover"] == tomllib.loads(primary.home.toml.read_text())["failover"]
    pair.conway(primary, "resume")
    pair.conway(primary, "approve", str(queued))
    assert pair.conway(primary, "wait", str(queued)) == "once\n"
    primary.cut_power()  # it has the default timers until its next start, so no other test may have this pair

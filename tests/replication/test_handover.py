"""The gate, and what a node makes of the other's journal: files, folders and whose work is whose."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from conway.context import StepContext
from conway.core.messages import Turn
from conway.core.prompts import acting
from conway.core.spec import make_spec
from conway.core.states import Transition
from conway.errors import Transient
from conway.integrations import inbox
from conway.journal import steps, tasks
from conway.owner import answers, intake
from conway.replication import config_sync, litestream, replace
from conway.replication.failover import (
    commands,
    epochs,
    gate,
    handover,
    pairing,
    placement,
    ssh,
    ssh_command,
    state,
)
from conway.replication.failover.protocol import Primary, Standby, kept
from conway.tasks.execute import execute
from tests.support.harness import until
from tests.support.journals import task
from tests.support.standins.server import Response


def move(source, target):
    source.refresh()
    config_sync.Packer(source, state.role(source.home)).pack()
    replace.copy(source.home.journal, incoming := target.home.run / "incoming.db")
    handover.install(target, incoming)
    assert handover.arrive(target, state.role(target.home))


def waits(rt, task, stage="choosing", **step):
    step_id = steps.add(rt.journal, task.id, state=stage, **step)
    try:
        rt.node.place(tasks.get(rt.journal, task.id), steps.get(rt.journal, step_id))
    except Transient as error:
        return str(error)
    return None


def test_host_actions_wait_for_the_machine_that_they_were_written_for(nodes, conway):
    primary, standby = nodes
    conway.configure('[commands.prune]\nrun = "true"\n[commands.ping]\nrun = "true"\nnode = "any"')
    tied = [task(primary, steps=["prune"]), task(primary, checks=["true"]), task(primary, workdir=str(conway.work)),
            task(primary, steps=["true"], node="primary"), task(primary, workdir="/no/such", node="any")]  # fmt: skip
    anywhere, model = task(primary, steps=["true"], node="any"), task(primary)
    move(primary, standby)
    assert all("Waiting for the primary" in waits(standby, each) for each in tied)
    assert not waits(standby, anywhere) and not waits(standby, model)
    assert not waits(standby, model, "executing", tool="bash", args={"command": "ls"})
    assert waits(standby, model, "executing", tool="bash", args={"command": "ls", "host": True})
    assert waits(standby, anywhere, "executing", tool="command", args={"name": "prune"})
    assert not waits(standby, model, "executing", tool="command", args={"name": "ping"})

    typed, scheduled = task(standby, steps=["true"]), task(standby, "job", steps=["true"])
    assert not waits(standby, typed) and waits(standby, scheduled)
    move(standby, primary)
    assert "Waiting for the standby" in waits(primary, typed)
    assert not any(waits(primary, each) for each in (*tied, scheduled, task(primary, steps=["true"])))


def test_a_task_that_lost_its_workdir_is_told_once_and_keeps_its_past(nodes):
    primary, standby = nodes
    began, fresh = task(primary), task(primary)
    steps.add(primary.journal, began.id, state="done", tool="http", effect="outside", intent_at=1, ok=True)
    (primary.home.work / "3").mkdir(parents=True)  # of a task that the standby never heard of
    move(primary, standby)
    assert tasks.get(standby.journal, began.id).workdir == str(standby.home.work / "1")
    with pytest.raises(steps.Superseded):
        waits(standby, began, "executing", tool="bash", args={"command": "cat draft"})
    history = steps.of_task(standby.journal, began.id)
    assert [(step.tool, step.state) for step in history] == [("http", "done"), ("moved", "done"), (None, "new")]
    assert placement.MOVED in "".join(acting.history(began, history, [Turn(began.id, 3, "")], {}, {})[0].texts)
    assert not waits(standby, began) and not waits(standby, fresh)
    move(standby, primary)
    assert not waits(primary, began)  # it did nothing there, and is back with its files
    assert not (primary.home.work / "3").exists()


def test_whatever_left_files_on_the_other_machine_is_told_so(nodes):
    primary, standby = nodes

    def told(rt, task):
        try:
            return bool(waits(rt, task))
        except steps.Superseded:
            return True

    def works(rt, task):
        steps.add(rt.journal, task.id, state="done", tool="bash", effect="local", intent_at=time.time(), ok=True)

    photo = [inbox.Attachment("receipt.jpg", b"x")]
    sent, late = (inbox.prepare(primary, "Read it", photo, tasks.Origin("telegram", key))() for key in "ab")
    answered, ended, parent = task(primary), task(primary), task(primary)
    tasks.move(primary.journal, answered, Transition("waiting", "Which?", "answer"))
    answers.reply(primary, answered.id, "Here", with_files=True)
    child = tasks.create_subtask(primary.journal, parent, "A part")
    works(primary, child)
    works(primary, ended)
    primary.journal.update("tasks", ended.id, state="done")
    move(primary, standby)
    answers.reply(standby, ended.id, "And once more")
    for each in (sent, answered, ended, child, parent):
        assert told(standby, each) and not told(standby, each)
    works(standby, ended)
    move(standby, primary)
    assert [told(primary, each) for each in (sent, late, ended)] == [False, False, True]
    move(primary, standby)
    assert told(standby, late)  # though it sat out a whole takeover


@pytest.mark.parametrize(
    ("was", "becomes"),
    [(Primary(following=True), "waiting"), (Primary(), "waiting"), (Primary(promised=True), "queued")],
)
def test_a_forced_detach_does_not_repeat_what_the_standby_may_have_done(nodes, was, becomes):
    primary = nodes[0]
    queued = task(primary, steps=["true"], node="any")
    state.save(primary.home, "primary", kept(was))
    said = commands.detach(primary, force=True)
    assert tasks.get(primary.journal, queued.id).state == becomes and ("wait for you" in said) == (becomes == "waiting")


@pytest.mark.parametrize(("seen", "becomes"), [([0, 0], "waiting"), ([3, 0], "queued")], ids=["rebuilt", "the same"])
def test_nor_does_pairing_again_with_a_standby_that_had_the_work(nodes, monkeypatch, seen, becomes):
    primary = nodes[0]
    queued = task(primary, steps=["true"], node="any")
    state.save(primary.home, "primary", kept(Primary(following=True)))
    ssh.Address("me", "127.0.0.1", 22, [], "/replica", [], "conway").write(primary.home)
    monkeypatch.setattr(pairing, "_remote", lambda *_: {"host_keys": [], "root": "/replica", "seen": seen})
    monkeypatch.setattr(ssh, "try_key", lambda home: None)
    pairing.init(primary, "me@127.0.0.1", ["-F", "/dev/null"], "conway")
    assert tasks.get(primary.journal, queued.id).state == becomes


@pytest.mark.parametrize(
    ("node", "was", "said"),
    [
        ("primary", Primary(following=True), "which has the work"),
        ("primary", Primary(promised=True), "still not armed"),
        ("standby", Standby("sealed", epoch=3, led=2, seal=1), "cannot take over"),
    ],
)
def test_the_owner_hears_when_the_pair_is_no_safeguard(conway, open_runtime, serve, node, was, said):
    home, slack = open_runtime().home, serve(lambda request: Response(body="ok"))
    conway.configure('[failover]\nlease = "1s"\nseal = "1.2s"')
    conway.env["SLACK_WEBHOOK_URL"] = slack.url
    state.save(home, node, kept(was))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        ssh.Address("me", *deaf.getsockname(), [], "/replica", [], "conway").write(home)
        conway.spawn(*(["up"] if node == "primary" else ["standby", "run"]))
        until(lambda: any(said in request.body.decode() for request in slack.requests))


def test_a_journal_that_was_fetched_just_before_the_standby_died_is_made_to_fit(nodes):
    primary, standby = nodes
    mine = task(primary)
    move(primary, standby)
    replace.copy(standby.home.journal, incoming := primary.home.run / "incoming.db")
    handover.install(primary, incoming)
    commands.detach(primary, force=True)
    assert tasks.get(primary.journal, mine.id).workdir == mine.workdir


def test_journals_that_a_handover_left_behind_expire(nodes, monkeypatch):
    primary, standby = nodes
    tasks.create(primary.journal, "xqzgoal", make_spec({}, "test"), tasks.Origin())
    for _ in range(4):
        move(primary, standby)

    def copies():
        handover.expire(standby.home)
        handover.expire_own(standby)
        return len({path.parent for path in standby.home.path.rglob("*.db*") if b"xqzgoal" in path.read_bytes()})

    assert copies() == 4
    monkeypatch.setattr(handover, "KEPT_FOR", -1)
    assert copies() == 0
    move(primary, standby)
    assert tasks.get(standby.journal, 1).goal == "xqzgoal"


def test_only_what_arrives_is_a_sign_of_life(nodes):
    """A Litestream that has outlived its supervisor goes on deleting old pulses for five minutes."""
    home = nodes[1].home
    (folder := epochs.root(home) / "data-1/ltx/0").mkdir(parents=True)
    seen = [epochs.signs(home, 1)]
    for name, text in (("09-09.ltx", ""), ("0a-0a.ltx.tmp", "x"), ("0a-0a.ltx.tmp", "xx"), ("0a-0a.ltx", "xx")):
        (folder / name).write_text(text)
        seen.append(epochs.signs(home, 1))
    time.sleep(0.02)  # for the coarse clock of file times
    (folder / "09-09.ltx").unlink()
    assert len(set(seen)) == 5 and epochs.signs(home, 1) == seen[-1]


def test_files_travel_both_ways_and_secrets_do_not(nodes, conway):
    primary, standby = nodes
    url = "https://me:made-up-password@example.com/graphql"
    conway.configure(f'broker_url = "redis://10.0.0.1"\n# mine\n[linear]\nurl = "{url}"\n')
    (conway.user / "site").mkdir()
    (conway.user / "tâche.md").write_bytes("\ufeff---\r\nworkdir: site\r\nsteps: [make]\r\n---\r\n".encode())
    job = {"id": "a", "payload": {"kind": "task_file", "path": "~/tâche.md"}}
    (conway.home / "CRON.json").write_text(json.dumps({"jobs": [job]}))
    (conway.home / "HEARTBEAT.md").write_text("old")
    primary.refresh()
    pairing.receive(standby.home, pairing.variables(primary))
    move(primary, standby)
    assert not any(b"made-up-password" in path.read_bytes() for path in standby.home.path.glob("journal.db*"))
    assert standby.settings.linear.url == url and standby.settings.broker_url is None
    (path,) = config_sync.task_files((standby.home.path / "CRON.json").read_text())
    spec = intake.read_task_file(config_sync.source(standby.home, path))[1]
    assert spec.workdir == str(conway.user / "site") and spec.steps[0].args == {"command": "make"}

    # Both are edited during the outage.
    (conway.home / "HEARTBEAT.md").write_text("edited on the primary")
    with standby.home.toml.open("a") as file:
        file.write('[http]\nallow = ["example.com"]\n')
    (standby.home.path / "pinned.md").write_text("Pinned there")
    jobs = json.loads((standby.home.path / "CRON.json").read_text())
    jobs["jobs"].append({"id": "b", "payload": {"kind": "task_file", "path": "pinned.md"}})
    (standby.home.path / "CRON.json").write_text(json.dumps(jobs))
    before = primary.home.toml.read_text()
    move(standby, primary)
    assert (conway.home / "HEARTBEAT.md").read_text() == "edited on the primary"
    assert primary.settings.http.allow == ["example.com"] and primary.settings.broker_url == "redis://10.0.0.1"
    assert url in primary.home.toml.read_text() and "# mine" in primary.home.toml.read_text()
    assert next(conway.home.glob("kept/files-*/conway.toml")).read_text() == before
    mine, theirs = config_sync.task_files((conway.home / "CRON.json").read_text())
    assert mine == "~/tâche.md" and config_sync.source(primary.home, theirs).read_text() == "Pinned there"

    conway.configure("concurrency = [")  # half-way through an edit
    (conway.home / "HEARTBEAT.md").unlink()
    move(primary, standby)
    assert standby.settings.http.allow == ["example.com"] and not (standby.home.path / "HEARTBEAT.md").exists()


def test_the_standby_keeps_the_primarys_time_zone_and_limits(nodes, monkeypatch):
    primary, standby = nodes
    with monkeypatch.context() as there:
        there.setattr("tzlocal.get_localzone", lambda: ZoneInfo("Pacific/Auckland"))
        there.setenv("CONWAY_BUDGET__DAY_USD", "0.5")
        pairing.receive(standby.home, pairing.variables(primary))
        config_sync.Packer(primary, "primary").pack()
    monkeypatch.setattr(config_sync.Packer, "pack", lambda self: None)
    move(primary, standby)
    assert (standby.settings.timezone, standby.settings.budget.day_usd) == ("Pacific/Auckland", 0.5)


def test_steps_that_come_together_share_a_sync_that_began_after_they_came(open_runtime, monkeypatch):
    rt, syncs, go = open_runtime(), [], threading.Event()
    monkeypatch.setattr(litestream, "sync", lambda home, timeout: (syncs.append(1), go.wait(60)))
    pulse, arrived = gate.Pulse(rt.home), []
    pulse._turn.wait_for = lambda ready, wait=pulse._turn.wait_for: (arrived.append(1), wait(ready))
    with ThreadPoolExecutor(9) as pool:
        first = pool.submit(pulse.send, 1, 60)
        until(lambda: syncs)
        rest = [pool.submit(pulse.send, 1, 60) for _ in range(8)]
        until(lambda: len(arrived) == 9)
        go.set()
    assert len(syncs) == 2 and len({each.result() for each in rest}) == 1 and rest[0].result() > first.result()


def test_reads_skip_the_gate_and_effects_do_not(nodes, serve, conway):
    rt, server = nodes[0], serve()  # no supervisor runs, so the gate is closed
    conway.configure(f'[http]\nallow = ["{server.url.removeprefix("http://")}"]')
    rt.refresh()
    mine = task(rt)

    def request(method):
        args = {"method": method, "url": server.url}
        step_id = steps.add(rt.journal, mine.id, state="executing", tool="http", args=args)
        execute(StepContext(rt, mine, steps.get(rt.journal, step_id)))

    request("GET")
    with pytest.raises(Transient, match="not running"):
        request("POST")
    assert [each.method for each in server.requests] == ["GET"]


def test_the_local_drill(conway):
    conway.configure('[failover]\nlease = "4s"\nseal = "5s"')
    found = conway.json("drill", "--local")
    assert found["effects"] >= 60 and (found["lost"], found["repeated"]) == (0, 0) and found["promoted_s"] > 4
    assert "No standby is set up" in conway.refuses("promote")
    assert "not an address" in conway.refuses("standby", "init", "me@a b")


def test_a_released_primarys_key_is_pointed_at_the_renamed_module(open_runtime):
    rt = open_runtime()
    (keys := Path.home() / pairing.AUTHORIZED_KEYS).parent.mkdir()
    keys.write_text('command="python -m conway.cluster.failover.door /home" ssh-ed25519 AAAA\n')
    pairing.become_standby(rt)
    assert keys.read_text() == f'command="python -m {ssh_command.__name__} /home" ssh-ed25519 AAAA\n'

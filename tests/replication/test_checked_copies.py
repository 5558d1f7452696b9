"""The standby's supervisor, driven by hand over real replicas: a copy counts only once it has been restored."""

import threading

import psutil
import pytest

from conway.replication import config_sync, litestream
from conway.replication.failover import epochs, pairing, protocol, standby
from conway.replication.failover.protocol import Hello
from conway.replication.failover.standby import StandbyNode
from conway.util.clock import uptime
from tests.support.harness import until
from tests.support.journals import task
from tests.support.standins.server import Response


@pytest.fixture
def node(nodes):
    epochs.root(nodes[1].home).mkdir()
    return StandbyNode(nodes[1], threading.Event())


def hello(node, run, gating=0):
    return node._answer("hello", [Hello(run, (node.s.epoch, 1), gating, "", True, 20, 300), 1, 1])


def upload(primary, node, run):
    """As a primary does after a start. Returns the folder of its epoch."""
    hello(node, run)
    folder = epochs.data(node.home, node.s.epoch)
    litestream.upload_copy(primary.config, litestream.Replica(folder.as_uri()))
    hello(node, run, node.s.epoch)
    return folder


def ruin(folder):
    for path in folder.rglob("*.ltx"):
        path.write_bytes(path.read_bytes()[:2000])


def arm(primary, node):
    task(primary)
    folder = upload(primary, node, "first")
    assert not node.s.armed
    node._inspect()
    hello(node, "first", node.s.epoch)
    assert node.s.armed
    return folder


def take_over(node, force):
    node._become(protocol.promote(node.s, uptime(), force)._replace(phase="restoring"))
    return node._restore(node.s)


def test_a_damaged_upload_disarms_the_standby_and_costs_it_no_good_copy(nodes, node):
    good = arm(nodes[0], node)
    ruin(upload(nodes[0], node, "second"))
    node._tick()
    node._inspect()
    assert "not armed: its copy of the journal failed a check" in node._answer("status", None)["summary"]
    assert epochs.copies(node.home, 0) == [good]


def test_a_replica_that_rots_is_not_replaced_by_an_older_copy_except_by_force(nodes, node):
    folder = arm(nodes[0], node)
    litestream.upload_copy(nodes[0].config, litestream.Replica(folder.as_uri()))
    ruin(folder)
    assert "cannot take over" in take_over(node, force=False)
    node._become(protocol.restored(node.s, uptime(), ok=False))
    assert take_over(node, force=True) is None
    assert nodes[1].journal.value("SELECT state FROM tasks") == "waiting"


@pytest.mark.parametrize("is_late", [False, True])
def test_a_takeover_uses_the_checked_copy_only_if_nothing_came_after_it(nodes, node, monkeypatch, is_late):
    folder = arm(nodes[0], node)
    if is_late:
        task(nodes[0])
        litestream.upload_copy(nodes[0].config, litestream.Replica(folder.as_uri()))
    else:
        monkeypatch.delattr(litestream, "restore")
    assert take_over(node, force=False) is None
    assert nodes[1].journal.value("SELECT count(*) FROM tasks") == 1 + is_late


def test_a_silence_preloads_the_worker_and_its_end_drops_it(nodes, node):
    def preloaded():
        return [child for child in psutil.Process().children() if str(node.home.path) in child.cmdline()]

    arm(nodes[0], node)
    node._work()
    assert not preloaded()
    node.s = node.s._replace(heard_at=uptime() - node.s.seal)
    node._work()
    until(lambda: len(preloaded()) == 1)
    node._tick()
    node._work()
    assert not preloaded()


@pytest.mark.parametrize("limit", ["LONG_UPLOAD", "LARGE_UPLOAD"])
def test_effects_do_not_wait_for_a_long_upload_after_a_restart(nodes, node, monkeypatch, limit):
    good = arm(nodes[0], node)
    hello(node, "second")
    node._tick()
    assert node.s.armed
    monkeypatch.setattr(standby, limit, 0)
    (growing := epochs.data(node.home, node.s.epoch) / "ltx/0").mkdir(parents=True)
    (growing / "01-01.ltx.tmp").write_text("x")
    node._tick()
    primary = protocol.told(protocol.Primary(), protocol.StandbyReply(*hello(node, "second")["reply"]))
    assert primary.promised and primary.epoch and good.exists()


def test_a_standby_that_never_led_tells_the_owner_of_a_failed_restore_until_they_have_heard(nodes, node, conway, serve):
    primary, answers = nodes[0], [Response(status=503), Response({"ok": True, "result": {"message_id": 1}})]
    telegram = serve(lambda request: answers.pop(0))
    conway.configure(f'[telegram]\nowners = [7]\nurl = "{telegram.url}"')
    primary.home.env.write_text("TELEGRAM_BOT_TOKEN=1:made-up-bot-token\n")
    config_sync.Packer(primary, "primary").pack()
    folder = arm(primary, node)
    assert hello(node, "first")["mute"]
    pairing.receive(node.home, pairing.variables(primary))
    node._siren.try_out()
    assert not hello(node, "first")["mute"]

    litestream.upload_copy(primary.config, litestream.Replica(folder.as_uri()))
    ruin(folder)
    node._become(node.s._replace(phase="restoring", seal=0))
    node._work()
    for _ in range(3):
        node._raise_alarm()
    assert ["cannot take over" in request.json["text"] for request in telegram.requests] == [True, True]


def test_a_disarmed_standby_tells_the_owner_once_that_the_primary_is_silent(node, serve, monkeypatch):
    slack = serve()
    monkeypatch.setenv("SLACK_WEBHOOK_URL", slack.url)
    hello(node, "first")
    node._raise_alarm()
    assert not slack.requests
    node.s = node.s._replace(seal=0)
    for _ in range(2):
        node._raise_alarm()
    assert ["will not take over" in request.body.decode() for request in slack.requests] == [True]

"""The failover protocol's rules, and a seeded simulation of them."""

from collections import Counter

import pytest

from conway.replication.failover import protocol
from conway.replication.failover.protocol import Hello, Primary, Standby
from conway.replication.settings import Failover
from tests.support.simulation import SEAL, Broken, World

WITNESS_SEEDS = 4000


def hello(position=(1, 0), gating=0, ask="", run="a", fit=True):
    return Hello(run, position, gating, ask, fit, 20, 300)


def armed():
    s, reply = protocol.hear(protocol.boot(Standby(), 0), hello(), 0)
    assert not reply.armed
    gating = hello((reply.epoch, 2), reply.epoch)
    assert not protocol.hear(s, gating, 0)[0].armed  # its copy is not yet checked
    return protocol.hear(s._replace(checked=s.epoch), gating, 0)[0]


def idle_until(s, start, end, heard=None, busy=False):
    for now in range(start, end + 1):
        s = protocol.tick(protocol.hear(s, heard, now)[0] if heard else s, now, False, busy, "")
    return s


def test_ten_thousand_fault_schedules_lose_nothing_repeat_nothing_and_never_overlap():
    seen = Counter()
    for seed in range(10_000):
        try:
            seen += World(seed).play()
        except Broken as error:
            pytest.fail(f"seed {seed}: {error}")
    # The schedules do reach the hard places.
    assert min(seen[name] for name in ("sealed", "restoring", "active", "offering", "idle", "standby")) > 3000, seen


def test_nor_do_they_with_a_witness_that_comes_and_goes():
    seen = Counter()
    for seed in range(WITNESS_SEEDS):
        try:
            seen += World(seed, witness=True).play()
        except Broken as error:
            pytest.fail(f"seed {seed}: {error}")
    assert min(seen[name] for name in ("primary won", "primary lost", "standby won", "standby lost")) > 30, seen
    assert min(seen["set aside"], seen["released"]) > 30, seen


def heed_and_keep_the_vote(p, witness):
    return p._replace(witness=witness)


def hear_in_any_order(s, hello, now, hear=protocol.hear):
    return hear(s, hello._replace(number=0), now)


def told_without_the_standbys_word(p, reply, told=protocol.told):
    return told(p, reply._replace(witness=p.witness))


@pytest.mark.parametrize("mistake", [heed_and_keep_the_vote, hear_in_any_order, told_without_the_standbys_word])
def test_the_simulation_fails_if_a_witness_is_set_aside_or_taken_up_carelessly(mistake, monkeypatch):
    monkeypatch.setattr(protocol, mistake.__name__.partition("_")[0], mistake)
    with pytest.raises(Broken, match="together"):
        for seed in range(WITNESS_SEEDS):
            World(seed, witness=True).play()


@pytest.mark.parametrize("lost", ["primary off", "standby off", "no witness", "no way out"])
def test_with_a_witness_work_goes_on_whichever_one_is_lost(lost):
    for seed in range(100):
        world = World(seed, witness=True)
        world.settle()
        world.faults[lost] = True
        world.pass_time(5 * SEAL)
        before = len(world.effects)
        world.pass_time(2 * SEAL)
        assert len(world.effects) > before, seed


def test_a_dead_witness_does_not_hold_up_two_nodes_that_are_back_in_touch():
    for seed in range(100):
        world = World(seed, witness=True)
        world.settle()
        world.faults = {"no witness": True, "no way out": True}
        world.pass_time(3 * SEAL)
        before = len(world.effects)
        del world.faults["no way out"]
        world.pass_time(3 * SEAL)
        assert len(world.effects) > before, seed


def test_a_witness_that_was_lost_first_is_set_aside_and_the_standby_still_takes_over():
    for seed in range(100):
        world = World(seed, witness=True)
        world.settle()
        world.faults = {"no witness": True}
        world.pass_time(SEAL)
        world.faults["no way out"] = True
        world.pass_time(5 * SEAL)
        assert world.seen["standby"], seed


def test_the_primary_never_takes_over_from_an_active_standby_but_soon_has_the_work_back():
    for seed in range(100):
        world = World(seed, witness=True)
        world.settle()
        world.faults = {"no way out": True, "primary frozen": True}
        world.pass_time(4 * SEAL)
        world.faults, by_primary = {"standby off": True}, world.seen["primary"]
        world.pass_time(4 * SEAL)
        assert world.seen["standby"] and world.seen["primary"] == by_primary and world.p.following, seed
        world.faults = {}
        world.pass_time(8 * SEAL)
        world.faults = {"standby off": True}
        world.pass_time(5 * SEAL)
        assert world.p.promised, seed


def test_with_a_witness_the_way_back_is_slow_only_while_steps_run_or_after_a_relapse():
    terms = Failover(witness_url="s3://bucket/w")
    assert (
        terms.pulse + 10 < terms.seal + protocol.SETTLE < 13 and Failover(witness_url="s3://b/w", lease=16).seal == 20
    )
    back = hello()._replace(failback_after=terms.failback_after, offered="w")
    s = protocol.restored(idle_until(armed(), 1, 21), 21, True)
    assert idle_until(s, 100, 399, back, busy=True).phase == "active"
    assert idle_until(s, 100, 402, back, busy=True).phase == "draining"
    s = idle_until(s, 100, 117, back)
    assert s.phase == "offering"
    s = protocol.restored(s, 200, True)
    assert [idle_until(s, 300, end, back).phase for end in (599, 602)] == ["active", "offering"]


def test_a_hello_that_comes_late_does_not_set_the_witness_aside():
    s = armed()
    aside, again = (hello((s.epoch, 3), s.epoch)._replace(number=n, witness=w) for n, w in ((1, ""), (2, "w")))
    assert protocol.hear(protocol.hear(s, again, 1)[0], aside, 2)[0].witness == "w"


def test_with_a_witness_a_primary_that_speaks_again_keeps_the_work_unless_its_uploads_stay_away():
    s = armed()
    speaking = hello((s.epoch, 3), s.epoch)._replace(witness="w")
    s = protocol.hear(s, speaking, 0)[0]
    assert idle_until(idle_until(s, 1, 18), 19, 29, speaking).phase == "watching"
    assert idle_until(idle_until(s, 1, 18), 19, 32, speaking).phase == "sealed"
    assert protocol.hear(idle_until(s, 1, 20), speaking, 20.5)[1].lead


@pytest.mark.parametrize("without", ["seal", "gate", "vote"])
def test_the_simulation_fails_without_a_safeguard(without):
    with pytest.raises(Broken, match=r"lost|repeated|together"):
        for seed in range(10_000):
            World(seed, witness=without == "vote", **{without: False}).play()


def test_silence_promotes_only_an_armed_standby_and_only_after_the_seal_time():
    assert idle_until(armed(), 1, 19).phase == "watching"
    assert idle_until(armed(), 1, 20).phase == "sealed"
    assert idle_until(armed(), 1, 21).phase == "restoring"
    assert idle_until(protocol.boot(armed(), 0), 1, 500).phase == "idle"


def test_a_write_that_slips_past_the_seal_starts_the_wait_again():
    s = protocol.tick(idle_until(armed(), 1, 20), 20.5, True, False, "")
    assert idle_until(s, 21, 40).phase == "sealed" and idle_until(s, 21, 41).phase == "restoring"


def test_a_journal_that_is_behind_may_not_lead():
    s, reply = protocol.hear(armed(), hello((0, 0), run="with an emptied home"), 1)
    assert not reply.lead and s.epoch == armed().epoch
    assert protocol.told(Primary(promised=True), reply) == Primary(following=True)


def test_failback_waits_for_five_healthy_minutes_and_for_running_steps():
    s = protocol.restored(idle_until(armed(), 1, 21), 21, True)
    assert idle_until(s, 100, 399, hello()).phase == "active"
    assert idle_until(s, 100, 402, hello()).phase == "offering"
    assert idle_until(s, 100, 699, hello(), busy=True).phase == "active"
    assert idle_until(s, 100, 702, hello(), busy=True).phase == "draining"  # steady load does not keep it for ever
    assert idle_until(s, 100, 900, hello(fit=False)).phase == "active"
    flapping = idle_until(idle_until(s, 100, 350, hello()), 351, 380)
    assert idle_until(flapping, 381, 600, hello()).phase == "active"


def test_work_that_the_owner_moved_stays_until_the_primary_has_been_away():
    s = idle_until(protocol.promote(armed(), 0), 1, 20, hello())
    s = idle_until(protocol.restored(s, 20, True), 21, 1000, hello())
    assert s.phase == "active"
    assert idle_until(idle_until(s, 1001, 1100), 1101, 1403, hello()).phase == "offering"

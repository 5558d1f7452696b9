"""Faults for a real pair that has a witness and a backup on a real S3 server. Each returns once work goes on."""

import time

from conway.replication.failover import state
from tests.support.journals import zero_a_page
from tests.support.pair import sh

BLIP = 9.5


def is_witnessed(trio):
    trio.rearm()
    trio.wait(lambda: state.saved(trio.primary.home, "primary")["term"] and trio.armed(), "the witness to be agreed")


def goes_on_alone(trio):
    trio.wait(lambda: state.permit(trio.primary.home).mode == "open", "the primary to go on alone")
    trio.works(trio.primary)


def lose_the_standby(trio):
    trio.standby.cut_power()
    trio.sshd.cut_power()
    goes_on_alone(trio)
    trio.reboot_standby()


def lose_the_primary(trio):
    trio.primary.cut_power()
    trio.works(trio.standby)
    trio.primary.start()


def lose_the_witness(trio):
    trio.bucket.stop()
    trio.works(trio.primary)
    trio.bucket.start()


def cut_the_link(trio):
    """Either node may win. The other must find that out, and start nothing."""
    trio.partition("input", "output")
    trio.phase("idle", "active")
    if trio.standby.status()["phase"] == "idle":
        goes_on_alone(trio)
    else:
        trio.works(trio.standby)
    trio.partition()


def damage_the_journal(trio):
    trio.load.stop()
    trio.primary.cut_power()
    trio.load.forget(trio.primary)
    zero_a_page(trio.primary.home.journal, "marks")
    trio.primary.start()
    trio.works(trio.standby)


def damage_the_replica(trio):
    """The standby finds out at its next check, disarms, and is sent the journal again."""
    epoch = trio.standby.status()["epoch"]

    def is_found():
        """Damage it again each time, since Litestream's first snapshot would repair a young replica."""
        sh(*trio.inside[1], "sh", "-c", f"truncate -c -s 150 {trio.disk}/replica/data-{epoch}/ltx/*/*.ltx")
        return "failed a check" in trio.primary.status()["summary"]

    trio.wait(is_found, "the damage to be found", 180)


def restart_the_primary(trio):
    trio.restart_primary()


def lose_the_witness_and_then_the_primary(trio):
    trio.bucket.stop()
    trio.wait(lambda: not state.saved(trio.primary.home, "primary")["witness"], "the witness to be set aside")
    trio.works(trio.primary)
    trio.wait(lambda: not trio.saved_by_standby()["witness"], "the standby to hear of it")
    trio.primary.cut_power()
    trio.works(trio.standby)
    trio.bucket.start()
    trio.primary.start()


def blip(trio):
    """The primary's whole line drops every packet for a while. It needs the default timers."""
    drop = "chain {0} {{ type filter hook {0} priority 0; {1}ifname != lo drop; }}; "
    before = trio.load.by(trio.standby)
    sh(*trio.inside[0], "nft", f"table inet cut {{ {drop.format('input', 'i')}{drop.format('output', 'o')} }}")
    time.sleep(BLIP)
    sh(*trio.inside[0], "nft", "flush ruleset")
    time.sleep(2)  # for the effects that had passed the gate
    trio.works(trio.primary)
    assert trio.load.by(trio.standby) == before


def survive(trio, fault, before=lambda: None):
    """Strike under load, and bring the three back to where they were. Returns how long the fault's function took."""
    trio.load.feed(trio.primary, backlog=9)
    trio.works(trio.primary)
    before()
    started = time.monotonic()
    fault(trio)
    took = time.monotonic() - started
    trio.load.stop()
    is_witnessed(trio)
    trio.wait(lambda: trio.load.settled(trio.primary), "the primary to finish")
    return took

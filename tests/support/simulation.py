"""A small world around the real failover state machine: two nodes, a bad network, and work that must happen once.

Each node's supervisor, pulse and gate are separate actors that take turns at random. A second passes each round.
"""

import random
from collections import Counter
from functools import partial

from conway.replication.failover import protocol
from conway.replication.failover.protocol import Hello, Primary, Standby

LEASE, SEAL, FAILBACK = 3, 4, 3
STORM, CALM = 36, 40
LEADING = ("active", "draining")


class Broken(AssertionError):
    pass


class World:
    """A journal is (position, set of intents). The flags take a safeguard away, to show that it is missed."""

    def __init__(self, seed, seal=True, gate=True, witness=False, vote=True):
        self.random, self.seals, self.gates = random.Random(seed), seal, gate
        self.now, self.seen = 0, Counter()
        self.effects, self.acknowledged = set(), set()
        self.p, self.run, self.journal = Primary(promised=True), 0, ((1, 0), frozenset())
        self.waiting = []  # pulses on their way: [state before, started, journal, intent, has arrived]
        self.s, self.own = protocol.boot(Standby(), 0), ((0, 0), frozenset())
        self.replica, self.live, self.arrived, self.unflushed, self.late = {}, set(), False, set(), []
        self.has_witness, self.heeds_vote, self.standing, self.voted_in = witness, vote, {}, 0
        self.p = protocol.start(self.p, "w" * witness)
        self.offered, self.address, self.hellos = False, self.p.witness, 0
        self.faults = {}  # each with its end

    def play(self):
        chance = self.random.random
        for self.now in range(STORM + CALM):
            if self.faults:
                self.faults = {name: end for name, end in self.faults.items() if self.now < min(end, STORM)}
            if self.now < STORM and chance() < 0.16:
                self.strike()
            if self.now == STORM:
                before = len(self.effects)
            if self.now > STORM and self.p.gating and self.s.armed and len(self.effects) > before:
                return self.seen
            if self.now > STORM:
                self.p = self.p._replace(ask="failback" * self.p.following)
            self.take_turns()
        raise Broken(f"stuck: the faults ended, and the pair never recovered: {self.p} {self.s}")

    def take_turns(self):
        chance, actors = self.random.random, [self.talk, self.pulse, self.work, self.carry, self.watch, self.carry]
        turn = int(chance() * 6)
        for actor in actors[turn:] + actors[:turn] if chance() < 0.5 else actors[turn::-1] + actors[:turn:-1]:
            actor()
        self.check_the_witness()

    def check_the_witness(self):
        """Few schedules cut the link at the very moment when this fails, so it is checked at all times."""
        s, p = self.s, self.p
        both_could_vote = protocol.may_ask(p, self.journal[0]) and s.phase == "watching" and s.armed
        if both_could_vote and (s.witness != p.witness or s.term > p.term):
            raise Broken("together: a vote for the primary would not stop the standby")

    def pass_time(self, seconds):
        for _ in range(seconds):
            self.now += 1
            self.take_turns()

    def settle(self):
        self.now = STORM
        self.pass_time(15)
        assert self.s.armed and self.p.term

    def strike(self):
        fault = self.random.choice(
            ["primary off", "primary frozen", "standby off", "standby frozen", "standby stops", "disk full",
             "no way out", "no way back", "no control", "no replication", "promote there", "promote here", "failback",
             "bad copy", "long upload",
             *["no witness", "witness is mute", "no way out", "standby off", "witness flaps"] * self.has_witness,
             *["witness flaps", "standby lacks the keys"] * self.has_witness]
        )  # fmt: skip
        self.faults[fault] = self.now + self.random.choice((1, 2, 4, 7, 12))
        if fault == "primary off":
            self.address = self.random.choice(["w", "w", "w", "other", ""]) * self.has_witness  # the owner's choice
            self.p = protocol.start(Primary(**protocol.kept(self.p)), self.address)
            self.run, self.voted_in = self.run + 1, 0
            for pulse in self.waiting:  # bytes already on the wire may still arrive
                pulse[3] = "orphan"
        elif fault == "standby off":
            for epoch in self.unflushed if self.random.random() < 0.5 else ():
                self.replica[epoch] = (self.replica[epoch][0], frozenset())
            self.unflushed = set()
            self.become(protocol.boot(self.s, self.now))
        elif fault == "promote there" and self.standby_runs():
            self.become(protocol.promote(self.s, self.now))
        elif fault in ("promote here", "failback"):
            self.p = self.p._replace(ask=fault.split()[0])

    def primary_runs(self):
        return "primary off" not in self.faults and "primary frozen" not in self.faults

    def standby_runs(self):
        return "standby off" not in self.faults and "standby frozen" not in self.faults

    def become(self, new):
        if new[:2] != self.s[:2]:
            self.seen[new.phase] += 1
            if self.seals:
                self.live.clear()
            if new.phase == "sealed":
                self.unflushed.clear()
            if new.phase == "watching":
                self.live.add(new.epoch)
            self.offered = False
        self.s = new

    def talk(self):
        faults, hello, p = self.faults, None, self.p
        if self.primary_runs():
            hello = Hello(str(self.run), self.journal[0], p.gating, p.ask, True, SEAL, FAILBACK)
            self.hellos += 1
            hello = hello._replace(witness=p.witness, alone=max(p.alone, self.voted_in), number=self.hellos)
            hello = hello._replace(offered=self.address)
        is_cut = "no way out" in faults or "no control" in faults
        if self.late and self.standby_runs() and self.random.random() < (0.3 if is_cut else 0.5):
            self.hear(self.late.pop(self.random.randrange(len(self.late))))  # from a connection that was given up
            self.check_the_witness()
        if not self.standby_runs() or is_cut:
            self.late += [hello] if hello and self.random.random() < 0.3 else []
            return self.ask_witness()
        if hello:
            reply = self.hear(hello)
            if "no way back" in faults:
                return self.ask_witness()
            is_lost = "no witness" in faults or ("witness flaps" in faults and self.random.random() < 0.5)
            self.p, self.voted_in = protocol.heed(protocol.told(self.p, reply), "" if is_lost else self.address), 0
            self.late += [hello] if "witness flaps" in faults else []
            self.seen["set aside"] += bool(p.witness and not self.p.witness)
            if self.p.following and self.offered and self.random.random() < 0.7:
                self.journal = self.own
        return None

    def hear(self, hello):
        if "standby lacks the keys" in self.faults and hello.witness != self.s.witness:
            hello = hello._replace(witness="")
        new, reply = protocol.hear(self.s, hello, self.now)
        self.become(new)
        return reply

    def cast(self, node, url, rule):
        """Return whether the vote was won, or None if no answer came. It may have been written all the same."""
        if "no witness" in self.faults:
            return None
        if vote := rule(self.standing.get(url)):
            self.standing[url] = vote
        if "witness is mute" in self.faults:
            return None
        self.seen[f"{node} {'won' if vote else 'lost'}"] += 1
        return bool(vote) or not self.heeds_vote

    def ask_witness(self):
        """At any moment at all, since no clock may matter."""
        p, position = self.p, self.journal[0]
        if self.primary_runs() and protocol.may_ask(p, position) and self.random.random() < 0.25 + (self.now > STORM):
            self.voted_in = p.term
            won = self.cast("primary", p.witness, partial(protocol.primary_vote, p, position))
            if won is not None:
                self.p = protocol.go_alone(p) if won else Primary(following=True, witness=p.witness)

    def pulse(self, intent=None):
        if self.p.epoch and self.primary_runs():
            self.journal = ((self.p.epoch, self.journal[0][1] + 1), self.journal[1])
            self.waiting.append([self.p, self.now, self.journal, intent, False])

    def work(self):
        if not self.primary_runs() or self.p.following or not (self.p.promised or self.now < self.p.until):
            return
        intent = len(self.journal[1])  # the next piece of work, as far as this journal knows
        self.journal = (self.journal[0], self.journal[1] | {intent})
        if self.p.promised or not self.gates:
            self.effect("primary", intent, self.journal)
        else:
            self.pulse(intent)

    def carry(self):
        """Litestream: pulses arrive in order, and their acknowledgements come back."""
        faults = self.faults
        while self.waiting and (self.now >= STORM or self.random.random() < 0.85):
            pulse = before, started, journal, intent, arrived = self.waiting[0]
            if not arrived:
                if "no way out" in faults or "no replication" in faults or "standby off" in faults:
                    return
                if before.epoch not in self.live or "disk full" in faults:
                    del self.waiting[0]
                    continue
                self.replica[before.epoch], pulse[4] = journal, True
                self.unflushed.add(before.epoch)
                self.arrived |= before.epoch == self.s.epoch
                continue
            if "no way back" in faults or not self.primary_runs():
                return
            del self.waiting[0]
            if intent is None:
                self.p = protocol.acknowledged(self.p, before, started, LEASE)
            elif intent != "orphan" and protocol.passes(self.p.following, started, LEASE, self.now):
                self.effect("primary", intent, self.journal)

    def watch(self):
        if not self.standby_runs():
            return
        unable = "it cannot" * ("disk full" in self.faults or "standby stops" in self.faults)
        self.become(protocol.tick(self.s, self.now, self.arrived, self.random.random() < 0.3, unable))
        if "long upload" in self.faults:
            self.seen["released"] += protocol.release(self.s) != self.s
            self.become(protocol.release(self.s))
        self.arrived, s = False, self.s
        if s.phase == "watching" and s.epoch in self.replica and self.random.random() < 0.8:
            is_bad = "bad copy" in self.faults
            self.become(protocol.tick(s, self.now, False, False, "bad") if is_bad else s._replace(checked=s.epoch))
        elif protocol.must_ask(s):
            if (won := self.cast("standby", s.witness, partial(protocol.standby_vote, s))) is not None:
                self.become(protocol.voted(s, s, won))
        elif s.phase == "restoring" and self.random.random() < 0.7:
            if (ok := "disk full" not in self.faults) and (later := [n for n in self.replica if n > s.led]):
                self.own = self.replica[max(later)]
            self.become(protocol.restored(s, self.now, ok))
        elif s.phase in LEADING:
            intent = len(self.own[1])
            self.own = ((s.epoch, 0), self.own[1] | {intent})
            self.effect("standby", intent, self.own)
        elif s.phase == "offering":
            self.own, self.offered = ((s.epoch, 0), self.own[1]), True

    def effect(self, node, intent, journal):
        if node == "primary" and self.s.phase in ("restoring", *LEADING):
            raise Broken("together: the primary started an effect while the standby led")
        if node == "standby" and not self.p.following and (self.p.promised or self.now < self.p.until):
            raise Broken("together: the standby started an effect while the primary had leave to")
        if not self.acknowledged <= journal[1]:
            raise Broken(f"lost: the {node} leads without acknowledged entries")
        if intent in self.effects:
            raise Broken(f"repeated: by the {node}")
        self.effects.add(intent)
        self.acknowledged.add(intent)
        self.seen[node] += 1

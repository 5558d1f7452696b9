"""The failover protocol, with no I/O. Times are seconds on each node's own clock, which counts sleep.

The two nodes must never start outside effects at once, and an armed standby must know of every effect that began.

1. Epoch. At each start of the primary, the standby gives it a new directory for the whole journal. Two Litestreams
   that shared one would silently lose rows. The standby arms once it has restored that upload and found it sound.
2. Lease. The primary writes pulses to the journal. Once one has reached the standby, the primary may start steps
   until `lease` after it wrote it.
3. Gate. Before an outside effect, the primary waits until the record of its intent is on the standby.
4. Seal. After `seal` of silence the standby closes the directory, so that the primary can neither renew its lease nor
   pass the gate. Then it restores the journal, and leads.
5. Promise. A standby that is not armed promises not to take over, and the primary goes on without lease or gate.
6. Failback. The standby lets its steps end and offers its journal. The primary fetches it and starts a new epoch.

With a witness, the standby must also win a vote there before it leads, and a primary that wins it goes on alone.
Whenever both could vote, the standby's `term` <= the primary's `term` <= the standby's `epoch`. So whichever vote is
written first defeats the other.

A standby that reaches neither the primary nor the witness must wait, since it may be the one that is cut off, with the
primary going on alone. So the nodes set a lost witness aside while they still hear each other: first the primary gives
up its vote, and then the standby stops asking for one.

No vote lets the primary take over from an active standby: what that one did is on no other machine, so the primary
would lose it and do it again. With a witness, the work therefore goes back as soon as it can.
"""

from typing import Any, Literal, NamedTuple

Position = tuple[int, int]  # of a copy of the journal: its epoch, and its count of pulses
Ask = Literal["", "promote", "failback", "detach"]
# Only while it is `watching` can the primary write to the standby.
Phase = Literal["idle", "watching", "sealed", "restoring", "active", "draining", "offering"]

NEVER = float("-inf")
SETTLE = 1.0  # after a seal, for a write that was already under way
GRACE = 1.5  # so many times `seal` may uploads be late, if the primary speaks
RELAPSE, SLOW_FAILBACK = 3600, 300
FIRST_UPLOAD = 6  # so many times `seal` may pass before a new epoch's first bytes arrive


class Vote(NamedTuple):
    """What the witness holds: which node went on without the other, and in which epoch."""

    epoch: int
    node: Literal["primary", "standby"]


class Hello(NamedTuple):
    """What the primary says once a pulse."""

    run: str  # differs after each restart
    position: Position
    gating: int  # the epoch that holds all its entries, and without which it starts no effect
    ask: Ask
    fit: bool  # to take the work back
    seal: float
    failback_after: float
    witness: str = ""  # the address of the one that the standby is to heed
    alone: int = 0  # the term in which it went on alone
    number: int = 0  # rises within a run, so that a hello which comes late cannot set the witness aside
    offered: str = ""  # the address of the witness in the settings, for the standby to try


class StandbyReply(NamedTuple):
    lead: bool  # whether the primary may lead, from the journal that it has
    epoch: int  # where it replicates; 0 is nowhere
    armed: bool  # if not, this is a promise not to promote until the primary says that it is gating
    phase: Phase
    quiet: float  # since anything last arrived
    unable: str
    witness: str = ""  # the one without whose vote it will not take over


class Standby(NamedTuple):
    phase: Phase = "idle"
    epoch: int = 0  # the highest handed out
    led: int = 0  # the last in which the standby led
    seen: Position = (0, 0)  # a journal behind this lacks acknowledged entries
    lagging: bool = False  # promoted by force, from a replica that may lag
    seal: float = 20.0
    armed: bool = False
    holder: str = ""
    number: int = 0  # of the holder's latest hello
    complete: int = 0  # the last epoch known to hold the whole journal
    since: float = NEVER  # when this phase, or this epoch, began
    heard_at: float = NEVER  # when anything last arrived in the epoch's directory
    fit_since: float = NEVER
    fit_at: float = NEVER
    failback_after: float = 300.0
    offered_at: float = NEVER  # when it last handed the work back
    staying: bool = False  # the owner moved the work here, so it does not go back by itself
    unable: str = ""  # why it could not take over now
    checked: int = 0  # the last epoch whose copy was restored and found sound
    witness: str = ""
    term: int = 0  # if the primary went on alone in this epoch or a later one, the copy lags
    is_quick: bool = False  # the primary has a witness's short timers, even while the witness is set aside
    elected: bool = False  # it has won the witness's vote since it sealed


class Primary(NamedTuple):
    following: bool = False
    promised: bool = False
    epoch: int = 0
    gating: int = 0
    until: float = NEVER  # the end of the lease
    ask: Ask = ""
    witness: str = ""
    term: int = 0  # the epoch in which it may ask the witness; 0 unless the standby is known to heed that one

    @property
    def alone(self) -> int:
        return self.term if self.promised and not self.epoch else 0


KEPT = {
    Standby: ("phase", "epoch", "led", "seen", "lagging", "seal", "witness", "term"),
    Primary: ("following", "promised", "witness", "term"),
}


def kept(node: Standby | Primary) -> dict[str, Any]:
    """The fields that outlive a restart."""
    return {name: getattr(node, name) for name in KEPT[type(node)]}


def boot(saved: Standby, now: float) -> Standby:
    """Start disarmed, since a power cut may have taken acknowledged files with it."""
    s = Standby(**kept(saved), since=now, heard_at=now)
    if s.phase in ("sealed", "restoring"):  # the files were flushed when they were sealed
        return s._replace(phase="sealed")
    if s.phase == "offering":
        return _lead(s, now)
    return s._replace(phase="idle" if s.phase in ("idle", "watching") else "active")


def start(saved: Primary, witness: str) -> Primary:
    """Start the primary. The result must be on disk before it says hello, which may release the standby's witness."""
    return Primary(saved.following, saved.promised, witness=witness, term=saved.term if witness == saved.witness else 0)


def hear(s: Standby, hello: Hello, now: float) -> tuple[Standby, StandbyReply]:
    if hello.fit:
        s = s._replace(fit_since=s.fit_since if primary_is_fit(s, now) else now, fit_at=now)
    s = s._replace(failback_after=hello.failback_after, is_quick=bool(hello.witness or hello.offered))
    if hello.run == s.holder and hello.number < s.number:
        hello = hello._replace(witness=s.witness)
    elif hello.run == s.holder:
        s = s._replace(number=hello.number)
    current = hello.position >= s.seen
    if current and _should_yield(s, hello, now):
        s = _disarm(s)
    if current and s.phase in ("idle", "watching", "offering"):
        s = _follow(s._replace(seen=hello.position), hello, now)
    elif hello.ask == "failback":
        s = give_back(s, now)
    lead = current and s.phase in ("idle", "watching")
    epoch = s.epoch if lead and s.phase == "watching" else 0
    return s, StandbyReply(lead, epoch, s.armed, s.phase, min(now - s.heard_at, 1e9), s.unable, s.witness)


def _should_yield(s: Standby, hello: Hello, now: float) -> bool:
    """Return whether to give up taking over: the primary has gone on alone, or is back before the witness has voted."""
    if s.phase not in ("watching", "sealed") or (s.phase == "sealed" and s.lagging):
        return False
    was_a_blip = not s.staying and now - s.heard_at < GRACE * s.seal
    return hello.alone >= max(s.term, 1) or (must_ask(s) and (was_a_blip or now - s.since >= s.seal / 2))


def _follow(s: Standby, hello: Hello, now: float) -> Standby:
    if s.unable or hello.ask == "detach":
        return _disarm(s)
    if s.phase != "watching" or hello.run != s.holder:
        # If it is armed it stays so, and falls back on what it had should this epoch's upload never end.
        epoch = max(s.epoch, hello.position[0]) + 1
        s = s if hello.run == s.holder else s._replace(holder=hello.run, number=hello.number)
        return s._replace(phase="watching", epoch=epoch, since=now, heard_at=now, seal=hello.seal)
    if hello.gating == s.epoch:
        if s.checked != s.epoch:
            return s
        s = s._replace(armed=True, complete=s.epoch, term=s.epoch, witness=hello.witness)
        return promote(s, now) if hello.ask == "promote" else s
    preparing = s.complete != s.epoch and now - s.since < FIRST_UPLOAD * s.seal
    return s._replace(heard_at=now) if preparing else s


def tick(s: Standby, now: float, arrived: bool, busy: bool, unable: str) -> Standby:
    """Advance the standby's state by one tick.

    `arrived`: the epoch's directory changed since the last tick. `busy`: a step is running here.
    """
    if arrived:
        s = s._replace(heard_at=now)
    if unable != s.unable:
        s = s._replace(unable=unable)
    silent = now - s.heard_at >= s.seal
    # After a blip, the primary's hello comes sooner than its uploads. That matters with a witness's short timers.
    is_coming = s.is_quick and now - s.fit_at < s.seal / 4 and now - s.heard_at < GRACE * s.seal
    match s.phase:
        case "watching" if unable:
            return _disarm(s)
        case "watching" if s.armed and silent and not is_coming:
            return s._replace(phase="sealed", since=now, lagging=False, staying=False, elected=False)
        case "sealed" if silent and now - s.since >= SETTLE and not must_ask(s):
            return s._replace(phase="restoring")
        case "active" | "draining" if not primary_is_fit(s, now):
            return s._replace(phase="active", staying=False)
        case "active" if not s.staying and s.fit_at - max(s.fit_since, s.since) >= _failback_wait(s, busy):
            return give_back(s, now)
        case "draining" if not busy:
            return s._replace(phase="offering", armed=True, offered_at=now)
        case "offering" if not primary_is_fit(s, now):
            return _lead(s, now)
    return s


def _failback_wait(s: Standby, busy: bool) -> float:
    """A witness's short wait must neither hold up new steps behind a long one, nor follow a line that flaps."""
    is_careful = s.is_quick and (busy or s.since - s.offered_at < RELAPSE)
    return max(s.failback_after * (1 + busy), SLOW_FAILBACK if is_careful else 0)


def release(s: Standby) -> Standby:
    """The epoch's first upload is a long one. Rather than have effects wait for it, make the promise."""
    return _disarm(s) if s.phase == "watching" and s.armed and s.complete != s.epoch else s


def promote(s: Standby, now: float, force: bool = False) -> Standby:
    if s.phase == "watching" and s.armed:
        return s._replace(phase="sealed", since=now, lagging=False, staying=True, elected=False)
    if force and (s.phase in ("idle", "watching") or must_ask(s)):
        return s._replace(phase="sealed", since=now, heard_at=now, lagging=True, staying=True, elected=False)
    return s


def must_ask(s: Standby) -> bool:
    """Return whether the standby waits for the witness's vote."""
    return s.phase == "sealed" and bool(s.witness) and not s.elected


def standby_vote(s: Standby, standing: Vote | None) -> Vote | None:
    """Return what the standby writes over the witness's standing vote, or None if it has lost."""
    if standing and standing.node == "primary" and standing.epoch >= s.term and not s.lagging:
        return None
    return Vote(max(s.epoch, standing.epoch if standing else 0), "standby")


def voted(s: Standby, before: Standby, won: bool) -> Standby:
    """The witness has answered a question that was put when the state was `before`."""
    if not must_ask(s) or (s.epoch, s.lagging) != (before.epoch, before.lagging):
        return s
    return s._replace(elected=True) if won else _disarm(s)


def primary_vote(p: Primary, position: Position, standing: Vote | None) -> Vote | None:
    """Return what the primary writes over the witness's standing vote, or None if it has lost."""
    vote = Vote(p.term, "primary")
    if not may_ask(p, position) or (standing and standing.epoch >= p.term and standing != vote):
        return None
    return vote


def may_ask(p: Primary, position: Position) -> bool:
    """A journal that was emptied or replaced by an older one must not go on alone."""
    return 0 < p.term <= position[0] and not p.following and not p.promised


def heed(p: Primary, witness: str) -> Primary:
    """Take up a witness, or with "" set it aside. The result must be on disk before the next hello."""
    return p._replace(witness=witness, term=0) if witness != p.witness and (p.gating or not p.witness) else p


def go_alone(p: Primary) -> Primary:
    """The primary has won the vote, which is as good as the standby's promise."""
    return Primary(promised=True, witness=p.witness, term=p.term)


def restored(s: Standby, now: float, ok: bool) -> Standby:
    return _lead(s, now) if ok else _disarm(s)


def give_back(s: Standby, now: float) -> Standby:
    return s._replace(phase="draining") if s.phase == "active" and primary_is_fit(s, now) else s


def primary_is_fit(s: Standby, now: float) -> bool:
    return now - s.fit_at < s.seal


def _lead(s: Standby, now: float) -> Standby:
    """A new epoch, so that any copy of the journal that the primary holds is behind."""
    epoch = s.epoch + 1
    return s._replace(phase="active", epoch=epoch, led=epoch, seen=(epoch, 0), armed=False, since=now, term=epoch)


def _disarm(s: Standby) -> Standby:
    """Disarm and close the epoch, so that a late message about it cannot take the promise back."""
    return s._replace(phase="idle", armed=False)


def told(p: Primary, reply: StandbyReply) -> Primary:
    if not reply.lead:
        return Primary(following=True, ask="failback" if p.ask == "failback" else "", witness=p.witness)
    term = reply.epoch if p.witness and reply.witness == p.witness else 0
    if p.following or reply.epoch != p.epoch or not reply.epoch:
        ask: Ask = "detach" if p.ask == "detach" else ""
        return Primary(promised=not reply.armed, epoch=reply.epoch, ask=ask, witness=p.witness, term=term)
    return p._replace(term=term)


def acknowledged(p: Primary, before: Primary, started: float, lease: float) -> Primary:
    """The standby has a pulse that was committed after `started`, when the state was `before`.

    The first one ends the promise. Only the next is sure to cover all that passed the open gate.
    """
    if not p.epoch or p.epoch != before.epoch:
        return p
    return p._replace(promised=False, gating=0 if before.promised else p.epoch, until=started + lease)


def may_be_behind(p: Primary) -> bool:
    """Return whether this node's journal may be out of date.

    It has handed the work over, or has not learnt since it started whether the standby took it.
    """
    return not p.promised and p.until == NEVER


def passes(superseded: bool, started: float, lease: float, now: float) -> bool:
    """The gate's last look, once the standby has a pulse that was committed after `started` and after the intent."""
    return not superseded and now < started + lease

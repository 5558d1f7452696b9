"""The primary's supervisor: it pulses, talks to the standby, and runs the cluster for as long as it may lead."""

import itertools
import logging
import shutil
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from conway.context import Runtime
from conway.errors import ConwayError, Transient, Unavailable
from conway.journal import faults, health, outbox
from conway.journal.db import migrations
from conway.memory import forget
from conway.replication import lag, litestream, replace
from conway.replication.backup import Snapshots
from conway.replication.config_sync import Packer
from conway.replication.failover import allowance, control, handover, loose_ends, notices, protocol, ssh, state, witness
from conway.replication.failover.gate import Pulse
from conway.replication.failover.inspector import WitnessWatch
from conway.replication.failover.notices import alarm, summary
from conway.replication.failover.protocol import NEVER, Hello, Position, Primary, StandbyReply, Vote
from conway.replication.failover.state import Permit
from conway.replication.trouble import TROUBLE
from conway.supervisor.children import children
from conway.supervisor.processes import Supervisor
from conway.util.clock import uptime

log = logging.getLogger(__name__)


class PrimaryNode:
    def __init__(self, rt: Runtime, cluster: Supervisor, stop: threading.Event) -> None:
        self.rt, self.home, self.cluster, self.stop = rt, rt.home, cluster, stop
        self.terms = rt.settings.failover  # the standby goes by them too, so they hold until a restart
        self.p = Primary(**state.saved(self.home, "primary"))
        self._witness, self._started, self._voted_in = WitnessWatch(rt), uptime(), 0
        self._address, self._hellos = witness.address(self.home, self.terms.witness_url), itertools.count()
        self._lock = threading.RLock()
        self._over = threading.Event()
        self._run, self._format = uuid.uuid4().hex, len(migrations())
        self._pulse, self._packer, self._line = Pulse(self.home), Packer(rt, "primary"), ssh.Session(self.home)
        self._replicator = Supervisor(self.home, [])
        self._epoch, self._replicating_since = 0, NEVER
        self._reply: StandbyReply | None = None
        self._news: dict[str, Any] = {}
        self._explained_at = self._fine_at = uptime()
        self._heard_at = self._unfit_until = self._idle_at = NEVER
        self._unheard, self._problem, self._alarmed = "", "", False
        self._working = any(child.process for child in cluster.children)

    def run(self) -> None:
        """Replicate until Conway stops, the standby is detached, or a fresh epoch is asked for."""
        self._change(lambda p: protocol.start(p, self._address))
        self._publish()
        litestream.forget(self.home)
        faults.check(self.home, self.terms.seal / 4)  # before the standby is given it
        with suppress(*TROUBLE):
            forget.scrub(self.rt, ["log"])  # now, while Litestream is not running
        with control.serving(self.home, self._answer):
            for chore in (self._talk, self._send_pulse, self._raise_alarm, self._watch_witness, self._ask_witness):
                threading.Thread(target=self._repeat, args=(chore,), daemon=True, name=chore.__name__).start()
            backup = Snapshots(self.rt)
            try:
                while not self.stop.wait(0.25) and not self._over.is_set():
                    try:
                        self._follow() if self.p.following else self._lead()
                    except TROUBLE as error:
                        self._complain(str(error))
                        self._unfit_until = uptime() + 2 * self.terms.seal
            finally:
                backup.stop()
                if not self._over.is_set():
                    log.info("Stopping. Running commands have %g s to finish.", self.rt.settings.stop_after)
                    self.cluster.stop()
                    with suppress(Transient, *TROUBLE):  # so that the standby has the last outcomes
                        allowance.withdraw(self.rt.journal, everything=True)
                        self._send_pulse(self.terms.lease / 3)
                self._over.set()
                self._replicate(0)
                self._line.close()
                (self.home.run / "permit").unlink(missing_ok=True)

    def _repeat(self, chore: Callable[[], None]) -> None:
        while not self._over.is_set():
            started = uptime()
            try:
                chore()
            except Unavailable as error:
                log.debug("%s", error)
            except Exception as error:
                self._complain(str(error))
            # A new epoch takes a few rounds to arm, and effects wait for the first.
            hurry = self.p.epoch and not (self.p.gating and self._reply and self._reply.armed)
            pause = min(0.25, self.terms.pulse) if hurry else self.terms.pulse - (uptime() - started)
            self._over.wait(max(pause, 0.05))

    def _complain(self, problem: str) -> None:
        if problem != self._problem and not self._over.is_set():
            log.error("%s", problem)
        self._problem = problem

    def _change(self, rule: Callable[[Primary], Primary]) -> None:
        with self._lock:
            old, new = self.p, rule(self.p)
            if new != old and not self._over.is_set():
                if protocol.kept(old) != protocol.kept(new):
                    state.save(self.home, "primary", protocol.kept(new))
                self.p = new
                self._publish()

    def _publish(self) -> None:
        p = self.p
        why = "The work is moving to the standby" if p.ask == "promote" else ""
        if p.following:
            permit = Permit("closed", "The standby is active, not this primary", superseded=True)
        else:
            permit = Permit("open" if p.promised else "gated", why, p.epoch, self.terms.lease, p.until)
        state.publish(self.home, permit)

    def _position(self) -> Position:
        """A damaged journal is behind every other, so the standby does not let it lead."""
        return (-1, 0) if faults.damage(self.home) else handover.position(self.rt)

    def _talk(self) -> None:
        rt, terms = self.rt, self.terms
        position, p, voted_in = self._position(), self.p, self._voted_in
        # Before the work moves, running steps end and the standby gets their outcomes.
        ask = "" if p.ask == "promote" and not p.until - terms.lease > self._idle_at > NEVER else p.ask
        fit = uptime() > self._unfit_until and not (p.following and (self._working or rt.disk_problem()))
        alone = max(p.alone, voted_in)  # a vote may have been written although its answer was lost
        hello = Hello(self._run, position, p.gating, ask, fit, terms.seal, terms.failback_after, p.witness, alone)
        hello = hello._replace(number=next(self._hellos), offered=self._address)
        said = hello if self._address else hello[:7]  # which an older standby understands, so it can say what it lacks
        try:
            self._tell_outcomes()
            news = self._line.ask([said, self._format, self.home.journal.stat().st_size], max(terms.lease / 3, 4))
        except (Transient, *TROUBLE) as error:
            if not self._unheard and not self._over.is_set():
                log.warning("The standby cannot be reached: %s", error)
            self._unheard = str(error)
            self._note_health(None)
            return
        reply, last = StandbyReply(*news["reply"])._replace(witness=news.get("witness", "")), self._reply
        is_lost = self._witness.is_lost or news.get("witness_lost")
        with self._lock:
            if self._voted_in != voted_in:  # the standby answered without knowing of this vote
                return
            self._change(lambda p: protocol.heed(protocol.told(p, reply), "" if is_lost else self._address))
            self._voted_in, self._heard_at = 0, uptime()
        if self._unheard or last is None or (last.phase, last.armed) != (reply.phase, reply.armed):
            log.info("%s", summary(reply.phase, reply.armed, reply.unable))
        self._reply, self._news, self._unheard = reply, news, ""
        if reply.lead and ask == "detach":
            self._detach(behind=False)
        elif reply.lead and self._working:
            self._note_health(reply)
            handover.expire(self.home)

    def _tell_outcomes(self) -> None:
        """Tell an active standby how the steps ended that were running here when it took over, and what was spent."""
        journal, asked = self.rt.journal, self._news.pop("asks", None)
        if asked and self.p.following:
            told = loose_ends.answers(journal, asked, has_stopped=not self._working)
            if any(told.values()):
                self._line.ask(told, max(self.terms.lease / 3, 4))

    def _ask_witness(self) -> None:
        """Go on alone if the witness allows. It is asked later than a blip ends, and sooner than the standby asks."""
        p, position, terms = self.p, self._position(), self.terms

        def is_cut_off() -> bool:
            last_contact = max(self._heard_at, self._started, self.p.until - terms.lease)
            return self.p.term == p.term and uptime() - last_contact > (terms.lease + terms.seal) / 2

        def vote(standing: Vote | None) -> Vote | None:
            with self._lock:
                if not is_cut_off():
                    raise Transient("The standby is back")
                self._voted_in = p.term
            return protocol.primary_vote(p, position, standing)

        if not (protocol.may_ask(p, position) and is_cut_off()):
            return
        won = self._witness.at(p.witness).cast(vote)
        with self._lock:
            if self._voted_in != p.term:  # the standby has answered since
                return
            self._change(protocol.go_alone if won else lambda p: Primary(following=True, witness=p.witness))
        if won:
            log.warning("The witness lets the primary go on alone.")
            health.record(self.rt.journal, "standby", notices.ALONE, tell=True)

    def _watch_witness(self) -> None:
        self._witness.look(self._address, self.terms.seal)
        if self.p.following or not self._working:
            return
        theirs = self._news.get("witness_problem")
        if not self._address:
            health.remove(self.rt.journal, "witness")
        elif problem := self._witness.problem or (theirs and f"On the standby: {theirs}"):
            aside = "" if self.p.witness else f". {notices.SET_ASIDE}"
            health.record(self.rt.journal, "witness", problem.rstrip(".") + aside)
        elif self.p.term:
            health.record(self.rt.journal, "witness", None)

    def _note_health(self, reply: StandbyReply | None) -> None:
        """The owner must never believe in a standby that would not take over."""
        now = uptime()
        if not self.p.promised or (reply and reply.unable):
            self._explained_at = now
        if reply and self._news.get("mute") and notices.reaches_owner(self.rt):
            health.record(self.rt.journal, "standby alarms", notices.MUTE)
        elif reply:
            health.remove(self.rt.journal, "standby alarms")
        if reply and reply.armed:
            problem = None
        elif reply is None and self.p.alone:
            problem = notices.ALONE
        elif reply and self._news.get("failure"):
            problem = self._news["failure"]
        elif reply and reply.unable:
            problem = f"It is not armed: {reply.unable}. The primary goes on alone."
        elif reply is None and now < self.p.until and now - self._heard_at > self.terms.seal:
            problem = notices.UNWATCHED  # its sshd goes on without it
        elif now - self._explained_at > protocol.FIRST_UPLOAD * self.terms.seal:
            problem = notices.UNARMED
        else:
            return
        health.record(self.rt.journal, "standby", problem, tell=True)

    def _send_pulse(self, timeout: float | None = None) -> None:
        before = self.p
        if not before.epoch or before.epoch != self._epoch:
            return
        self._packer.pack()
        allowance.withdraw(self.rt.journal, everything=before.ask == "promote")
        # A stalled Litestream is replaced, which ends the wait. A long upload is not cut short.
        started = self._pulse.send(before.epoch, timeout or litestream.RESTORE_TIMEOUT)
        self._change(lambda p: protocol.acknowledged(p, before, started, self.terms.lease))
        self._problem = ""

    def _raise_alarm(self) -> None:
        p, now = self.p, uptime()
        if p.promised or now < p.until or now - self._heard_at < self.terms.lease:
            self._fine_at, self._alarmed = now, False
        elif not self._alarmed and now - self._fine_at > self.terms.seal - self.terms.lease and self._unheard:
            self._fine_at = now + 30  # when to try again, should this machine be offline
            alarm(self.rt, notices.ALARM_FOLLOWING if p.following else notices.ALARM)
            self._alarmed = True

    def _lead(self) -> None:
        p, now, reply = self.p, uptime(), self._reply
        if not self._working:
            if reply is None and not self._unheard:
                return  # the standby may be about to say that it is active
            handover.arrive(self.rt, "primary")
            self.cluster.children, self._packer = children(self.rt), Packer(self.rt, "primary")
            (self.home.run / "tick").unlink(missing_ok=True)
            self._working = True
            lag.resume(self.rt.journal)
        patience = self.terms.lease / 3
        quiet = reply and not self._unheard and reply.quiet > patience
        if p.epoch != self._epoch or (p.epoch and quiet and self._heard_at - self._replicating_since > patience):
            self._replicate(p.epoch)
        self._replicator.tend()
        self.cluster.tend()
        if not (self.home.run / "permit").exists():  # the disk was full
            with self._lock:
                self._publish()
        if p.ask != "promote" or handover.busy(self.rt):
            self._idle_at = NEVER
        elif self._idle_at == NEVER:
            self._idle_at = now

    def _follow(self) -> None:
        self._replicate(0)
        if self._working:
            if not handover.busy(self.rt):  # running commands finish: the standby will not repeat them
                self.cluster.stop()
                self._working = False
            return
        if not (self._reply and self._reply.phase == "offering" and uptime() > self._unfit_until):
            return
        if self._position()[0] < self._news["epoch"]:
            replace.discard(incoming := self.home.run / "incoming.db")
            ssh.fetch(self.home, incoming, self.stop)
            handover.install(self.rt, incoming)

    def _replicate(self, epoch: int) -> None:
        """Start Litestream afresh for this epoch, or with 0 stop it."""
        old, self._epoch = self._epoch, 0
        self._replicator.stop()
        if not epoch:
            litestream.forget(self.home)
        elif epoch != old:
            litestream.prepare(self.home)
        found = [litestream.child(self.rt.config, ssh.replica(self.home, epoch))] if epoch else []
        for child in found:
            child.grace = 0
        self._replicator = Supervisor(self.home, found)
        self._replicator.tend()
        self._epoch, self._replicating_since = epoch, uptime()

    def _detach(self, behind: bool) -> str:
        with self._lock:
            try:
                return detach(self.rt, behind)
            finally:
                self._over.set()

    def _answer(self, what: str, argument: Any) -> Any:
        p, reply = self.p, None if self._unheard else self._reply
        if what == "status":
            return self._status(p, reply)
        if what == "renew":  # `up` makes another of these, which the standby takes for a restart
            return self._over.set()
        if what == "detach":
            return self._leave(p, reply, argument)
        if reply is None:
            raise ConwayError(f"The standby cannot be reached. If it lives, run `conway {what}` there.")
        if what == "promote":
            if not p.following and not (reply.armed and p.gating):
                raise ConwayError(summary(reply.phase, False, reply.unable))
            self._change(lambda p: p if p.following else p._replace(ask="promote"))
            return f"The standby takes over about {self.terms.seal:g} s after the running steps end."
        if not p.following:
            self._change(lambda p: p._replace(ask=""))
            return "The primary is active."
        self._change(lambda p: p._replace(ask="failback"))
        return "The work comes back to the primary once the standby's running steps end."

    def _leave(self, p: Primary, reply: StandbyReply | None, force: bool) -> str:
        if reply and p.following and reply.phase not in ("idle", "watching"):
            raise ConwayError("The standby is active. Bring the work back first, with `conway failback`.")
        if reply and not p.following:
            self._change(lambda p: p._replace(ask="detach"))
            self._over.wait(self.terms.lease)
        with self._lock:
            if state.role(self.home) is None:
                return notices.DETACHED
            if not force:
                self._change(lambda p: p._replace(ask=""))
                risk = "This machine's journal is behind the standby's." if p.following else notices.RISK
                raise ConwayError(f"{risk} If the standby is off for good, add --force.")
            return self._detach(protocol.may_be_behind(self.p))

    def _status(self, p: Primary, reply: StandbyReply | None) -> dict[str, Any]:
        now = uptime()
        active = not p.following and (p.promised or now < p.until)
        said = summary(reply.phase, reply.armed, reply.unable) if reply else "The standby cannot be reached."
        if reply is None and self._unheard:
            said = f"The standby cannot be reached: {self._unheard.rstrip('.')}."
        if p.following and reply and reply.phase in ("idle", "watching") and not reply.armed:
            said = "This journal is behind the standby's copy. Run `conway promote --force` on the standby."
        elif not active and not p.following:
            said = f"The primary has no lease, so nothing new starts. {said}"
        if faults.damage(self.home):
            said = f"{notices.DAMAGED} {said}"
        elif p.alone and reply is None:
            said = f"{said} The primary goes on alone."
        leased = p.until > NEVER
        return {
            "active": active, "phase": reply.phase if reply else "unreachable",
            "epoch": p.epoch or self._news.get("epoch"), "armed": reply.armed if reply else None,
            "lease_s": round(max(p.until - now, 0), 1) if leased else None,
            "lag_s": round(now - p.until + self.terms.lease, 1) if leased else None,
            "summary": f"{said} {self._problem}".strip(), "drilled": self._news.get("drilled"),
        }  # fmt: skip


def detach(rt: Runtime, behind: bool) -> str:
    """Go on without the standby, and return what to tell the owner."""
    waiting = handover.write_off(rt) if behind else ""
    (state.folder(rt.home) / "primary.json").unlink()
    handover.arrive(rt, "primary")  # it may just have fetched the standby's journal
    shutil.rmtree(state.folder(rt.home), ignore_errors=True)
    for part in ("standby", "standby alarms", "witness"):
        health.remove(rt.journal, part)
    loose_ends.drop(rt.journal)
    outbox.end_waits(rt.journal)
    return notices.DETACHED + waiting

"""The standby's supervisor. While it hears the primary, this is the only process of Conway's there."""

import importlib
import logging
import math
import shutil
import threading
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from conway.context import Runtime
from conway.errors import ConwayError
from conway.journal.db import migrations
from conway.replication import lag, litestream, replace
from conway.replication.backup import Snapshots
from conway.replication.config_sync import Packer
from conway.replication.failover import control, epochs, handover, loose_ends, preflight, protocol, state
from conway.replication.failover.inspector import Inspector, WitnessWatch
from conway.replication.failover.notices import ASKS_WITNESS, STRANDED, SUMMARIES, summary
from conway.replication.failover.protocol import Hello, Standby
from conway.replication.failover.siren import Siren
from conway.replication.failover.state import Permit
from conway.replication.trouble import TROUBLE
from conway.supervisor.children import children, worker
from conway.supervisor.processes import Supervisor
from conway.util.clock import uptime

log = logging.getLogger(__name__)
LEADING = ("active", "draining")
STOPPING = "it is stopping"
OPEN_DRILL = "SELECT 1 FROM tasks WHERE source = 'drill' AND +state IN ('queued', 'running', 'waiting')"
# Effects wait for an epoch's first upload for so many seconds, and not at all if it has more than so many bytes.
LONG_UPLOAD, LARGE_UPLOAD = 1.0, 10_000_000


class StandbyNode:
    def __init__(self, rt: Runtime, stop: threading.Event) -> None:
        self.rt, self.home, self.stop = rt, rt.home, stop
        self._lock = threading.RLock()
        self._supervisor = Supervisor(rt.home, [])
        self._cluster: Supervisor | None = None  # the supervisor, while it runs the work
        self._packer = Packer(rt, "standby")
        self._signs = ("", 0)
        self._size, self._format, self._own_format = 0, 0, len(migrations())
        self._promised = threading.Event()
        self._hello = TypeAdapter(tuple[Hello, int, int])
        self._problem, self._expire_at = "", 0.0
        self.s = Standby(**state.saved(self.home, "standby"))
        self._inspector, self._witness = Inspector(rt, stop), WitnessWatch(rt)
        self._offered_witness, self._failure, self._siren = "", "", Siren(rt)
        self._hello_at = self._not_uploading_at = uptime()
        self._flaw, self._flaw_until, self._flaws = "", 0.0, 0
        self._backup: Snapshots | None = None

    def run(self) -> None:
        epochs.seal(self.home)
        self._become(protocol.boot(self.s, uptime()), first=True)
        with control.serving(self.home, self._answer):
            for chore in (self._inspect, self._consult, self._raise_alarm):
                threading.Thread(target=self._repeat, args=(chore,), daemon=True, name=chore.__name__).start()
            try:
                while self._goes_on():
                    self._tick()
                    try:
                        self._work()
                        self._problem = ""
                    except TROUBLE as error:
                        if self._problem != (problem := str(error)):
                            log.error("%s", error)
                        self._problem = problem
                if self.s.phase == "watching":
                    self._tick()
                    heard = self._promised.wait(self.s.seal / 2)
                    log.info("The primary goes on alone." if heard else "The primary could not be told.")
            finally:
                self._stand_down()
                self._supervisor.unload()

    def _goes_on(self) -> bool:
        return not self.stop.wait(0.05 if self.s.phase == "sealed" else 0.25)

    def _repeat(self, chore: Callable[[], None]) -> None:
        while self._goes_on():
            try:
                chore()
            except Exception as error:
                log.error("%s", error)
                self.stop.wait(self.s.seal / 4)

    def _inspect(self) -> None:
        """A copy counts only once it has been restored. After a bad one, the primary uploads the journal afresh."""
        s = self.s
        if s.phase != "watching" or not self._inspector.is_due(s.epoch, uptime() - s.heard_at > s.seal / 3):
            return
        with self._inspector.checking:
            flaw = self._inspector.check(s.epoch)
        self._siren.try_out()
        with self._lock:
            if self.s[:2] != s[:2]:
                return
            self._flaw, self._flaws = flaw, self._flaws + 1 if flaw else 0
            self._flaw_until = uptime() + min(s.seal * 2 ** min(self._flaws - 1, 10), 3600)
            if not flaw:
                self.s, self._failure = self.s._replace(checked=s.epoch), ""
                return
            self._tick()  # which disarms it
        if s.checked != s.epoch:
            shutil.rmtree(epochs.data(self.home, s.epoch), ignore_errors=True)

    def _consult(self) -> None:
        s = self.s
        if not protocol.must_ask(s):
            self._witness.look(self._offered_witness or s.witness, s.seal)
            return
        if uptime() - s.since < protocol.SETTLE:  # the vote is final, so it comes last
            return
        try:
            won = self._witness.at(s.witness).cast(partial(protocol.standby_vote, s))
        except ConwayError as error:
            self._witness.problem = self.rt.mask(str(error))
            if not s.lagging:  # by force, it is enough to have tried
                raise
            won = True
        if not won:
            log.info("The witness says that the primary went on alone.")
        with self._lock:
            self._become(protocol.voted(self.s, s, won))

    def _raise_alarm(self) -> None:
        """Tell the owner whenever the primary may be gone and this node does not take over."""
        s, trouble = self.s, self._failure
        if protocol.must_ask(s) and self._witness.problem and uptime() - s.since > s.seal / 2:
            trouble = ASKS_WITNESS
        elif s.phase in LEADING and self._cluster is None and self._problem:
            trouble = f"The standby cannot take over: {self._problem}"
        elif s.phase in ("idle", "watching") and s.epoch and not s.armed and uptime() - self._hello_at > 2 * s.seal:
            trouble = trouble or STRANDED.format(summary(s.phase, False, self._flaw or s.unable))
        self._siren.sound(trouble, s.seal)

    def _become(self, new: Standby, first: bool = False) -> None:
        """The order matters: the old epoch is sealed, then the new state is on disk, then anyone acts on it."""
        old = self.s
        moved = first or (old.phase, old.epoch) != (new.phase, new.epoch)
        if moved:
            epochs.seal(self.home)
            if new.phase == "sealed":
                epochs.make_durable(self.home)
            if new.phase != "offering" or old.phase != "offering":
                epochs.offer(self.home).unlink(missing_ok=True)
            state.save(self.home, "standby", protocol.kept(new))
            self.s = new
            if new.phase == "watching":
                epochs.grant(self.home, new.epoch)
        elif (old.witness, old.term) != (new.witness, new.term):
            state.save(self.home, "standby", protocol.kept(new))
        self.s = new
        if moved or old.armed != new.armed:
            said = summary(new.phase, new.armed, new.unable)
            log.info("Epoch %d. %s", new.epoch, said)
            self._publish()

    def _publish(self) -> None:
        s = self.s
        if s.phase in LEADING and self._cluster:
            state.publish(self.home, Permit("open", SUMMARIES[s.phase][:-1] if s.phase == "draining" else ""))
        else:
            state.publish(self.home, Permit("closed", "This is the standby, and it is not active"))

    def _tick(self) -> None:
        with self._lock:
            s = self.s
            now = uptime()  # before looking, so that a pause in between cannot pass for silence
            signs = epochs.signs(self.home, s.epoch) if s.phase in ("watching", "sealed") else self._signs
            arrived, self._signs = signs != self._signs, signs
            busy = s.phase in LEADING and (self._cluster is None or handover.busy(self.rt))
            self._become(protocol.tick(s, uptime() if arrived else now, arrived, busy, self._unable()))
            if signs[0] or not signs[1]:
                self._not_uploading_at = now
            if self._size > LARGE_UPLOAD or (arrived and now - self._not_uploading_at > LONG_UPLOAD):
                self._become(protocol.release(self.s))
        if self.s.complete != s.complete or arrived:
            epochs.prune(self.home, self.s.complete)

    def _unable(self) -> str:
        if self.stop.is_set():
            return STOPPING
        if self._format > self._own_format:
            return "its Conway is older than the primary's"
        if self._flaw and uptime() < self._flaw_until:
            return self._flaw
        # Room for the restored copy, the journal, its log and the old one; to start, for the replica and its check too.
        needed = self.rt.settings.min_free_mb * 1_000_000 + self._size * (7 if self.s.phase == "idle" else 4)
        return "its disk is too full" if shutil.disk_usage(epochs.root(self.home)).free <= needed else ""

    def _work(self) -> None:
        """What the phase calls for. It may be slow, so the lock is not held, and the primary is still answered."""
        s = self.s
        if s.phase == "restoring":
            problem = self._restore(s)
            with self._lock:
                self._become(protocol.restored(self.s, uptime(), not problem))
            self._failure = self.rt.mask(problem or "")
            if problem:
                log.error("%s", problem)
            s = self.s
        if s.phase in LEADING:
            self._lead(s.epoch)
            return
        self._stand_down()
        self._prepare(s)
        if s.phase == "watching" and s.complete == s.epoch and uptime() > self._expire_at:
            self._expire_at = uptime() + 3600
            handover.expire(self.home)
            handover.expire_own(self.rt)
        if s.phase == "offering" and not epochs.offer(self.home).exists():
            self._packer.pack()
            replace.discard(draft := state.folder(self.home) / "draft.db")
            replace.copy(self.home.journal, draft)
            with self._lock:
                if self.s[:2] == s[:2]:
                    draft.replace(epochs.offer(self.home))

    def _prepare(self, s: Standby) -> None:
        """In a silence, load the code that a takeover needs, which is most of what it would wait for."""
        if s.phase == "sealed" or (s.phase == "watching" and s.armed and uptime() - s.heard_at > s.seal / 2):
            self._supervisor.preload(worker(self.home))
            importlib.import_module("conway.tasks.recovery")
        else:
            self._supervisor.unload()

    def _restore(self, s: Standby) -> str | None:
        """Restore the replica, and return why that failed, if it did."""
        incoming = self.home.run / "incoming.db"
        try:
            with self._inspector.checking:  # a check that is under way ends sooner than a second restore would
                self._fetch_copy(s, incoming)
            if s.lagging:
                with closing(replace.draft(self.home, incoming, self.rt.mask)) as journal:
                    lag.hold(journal, self.rt.settings.zone)
            handover.install(self.rt, incoming)
            replace.discard(epochs.checked(self.home))
        except TROUBLE as error:
            replace.discard(incoming)
            return f"The standby cannot take over: {error}"
        return None

    def _fetch_copy(self, s: Standby, incoming: Path) -> None:
        """Only the newest copy has all that was acknowledged. An older one will do only by force."""
        failure = None
        if self._inspector.has_all(s.epoch) and epochs.checked(self.home).exists():
            replace.discard(incoming)
            shutil.copyfile(epochs.checked(self.home), incoming)
            return None
        for source in epochs.copies(self.home, after=s.led):
            try:
                return litestream.restore(self.rt.config, litestream.Replica(source.as_uri()), incoming)
            except ConwayError as error:
                if not s.lagging:
                    raise ConwayError(f"{error}. `conway promote --force` falls back on its last good copy.") from None
                failure = failure or error
        replace.discard(incoming)
        if s.lagging and epochs.checked(self.home).exists():
            return replace.copy(epochs.checked(self.home), incoming)
        if s.led and handover.position(self.rt)[0] == s.led:  # the primary failed while it took the work back
            return replace.copy(self.home.journal, incoming)
        raise failure or ConwayError("it has no complete copy of the journal")

    def _lead(self, epoch: int) -> None:
        rt = self.rt
        if handover.position(rt)[0] != epoch or self._cluster is None:
            self._stand_down()
            handover.arrive(rt, "standby")
            with rt.journal.write(durable=True):
                rt.journal.run("UPDATE pulse SET epoch = ?, n = 0", epoch)
                if rt.journal.value(OPEN_DRILL):  # nothing else reads the survey, so no real takeover waits for it
                    rt.journal.put("standby", preflight.survey(rt))
            (self.home.run / "tick").unlink(missing_ok=True)
            with self._lock:
                self._supervisor.children = children(rt)
                self._cluster, self._packer = self._supervisor, Packer(rt, "standby")
            lag.resume(rt.journal)
            self._backup = Snapshots(rt)
        if not (self.home.run / "permit").exists() or state.permit(self.home).mode == "closed":
            with self._lock:
                self._publish()
        self._cluster.tend()
        self._packer.pack()

    def _stand_down(self) -> None:
        if self._backup:
            self._backup.stop()
            self._backup = None
        if self._cluster:
            self._cluster.stop()
            self._cluster = None

    def _answer(self, what: str, argument: Any) -> Any:
        with self._lock:
            s, now = self.s, uptime()
            if what == "hello" and isinstance(argument, dict):
                return loose_ends.settle(self.rt.journal, argument) if s.phase in LEADING and self._cluster else None
            if what == "hello":
                return self._hear(argument, now)
            if what == "status":
                return self._status(now)
            if what == "promote":
                return self._promote(bool(argument), now)
            if what == "failback":
                if s.phase not in (*LEADING, "offering"):
                    raise ConwayError("The standby is not active, so there is nothing to hand back")
                if not protocol.primary_is_fit(s, now):
                    raise ConwayError("The primary is not there to take the work back. Is `conway up` running on it?")
                self._become(protocol.give_back(s, now))
                return "The work goes back to the primary once the running steps end."
            raise ConwayError("This is the standby. It is the primary that detaches.")

    def _hear(self, message: Any, now: float) -> dict[str, Any]:
        try:
            hello, self._format, self._size = self._hello.validate_python(message)
        except ValidationError:
            raise ConwayError("The standby does not understand the primary. Install one version on both.") from None
        self._offered_witness, self._hello_at = hello.offered, math.inf if hello.ask == "detach" else now
        if hello.witness not in (self.s.witness, self._witness.passed):  # it must not count on one that it cannot use
            hello = hello._replace(witness="")
        new, reply = protocol.hear(self.s._replace(unable=self._unable()), hello, now)
        try:
            self._become(new)
        except OSError as error:
            self._become(protocol.tick(self.s, now, False, False, str(error.strerror)))
            raise ConwayError(f"The standby cannot write: {error.strerror}") from None
        if reply.unable == STOPPING:
            threading.Timer(0.2, self._promised.set).start()  # the answer has yet to leave
        sql = "SELECT max(id) FROM tasks WHERE source = 'drill' AND +state = 'done'"
        drilled = self.rt.journal.value(sql) if new.phase == "active" and self._cluster else None
        asks = loose_ends.questions(self.rt.journal) if new.phase in LEADING and self._cluster else None
        return {
            "reply": reply[:6],  # all that a primary of version 0.1 can take
            "witness": reply.witness, "witness_problem": self._witness.problem, "failure": self._failure,
            "witness_lost": self._witness.is_lost, "mute": self._siren.is_mute,
            "epoch": new.epoch, "drilled": drilled, "asks": asks,
        }  # fmt: skip

    def _promote(self, force: bool, now: float) -> str:
        s = self.s
        if s.phase not in ("idle", "watching") and not (force and protocol.must_ask(s)):
            return SUMMARIES[s.phase]
        if not (s.armed or s.led or epochs.copies(self.home, after=0) or epochs.checked(self.home).exists()):
            raise ConwayError("The standby has no copy of the journal yet")
        if not s.armed and not force:
            raise ConwayError(
                "The standby is not armed, so the primary may be working and this copy may lag. "
                "If the primary is off for certain, run `conway promote --force` on the standby."
            )
        if not s.armed and protocol.primary_is_fit(s, now) and self._leads(s):
            raise ConwayError("The primary is running. Wait until the standby is armed, or stop the primary first.")
        self._become(protocol.promote(s, now, force))
        return f"The standby takes over within {s.seal:g} s, once the primary's lease has run out."

    @staticmethod
    def _leads(s: Standby) -> bool:
        """Whether the primary has been let lead, as opposed to waiting with a journal that is behind."""
        return s.phase == "watching" or bool(s.unable)

    def _status(self, now: float) -> dict[str, Any]:
        s = self.s
        watching = s.phase == "watching" and s.complete == s.epoch
        said = ASKS_WITNESS if protocol.must_ask(s) else summary(s.phase, s.armed, s.unable)
        return {
            "active": s.phase in LEADING and self._cluster is not None, "phase": s.phase, "epoch": s.epoch,
            "armed": s.armed, "lease_s": None, "lag_s": round(now - s.heard_at, 1) if watching else None,
            "summary": " ".join(filter(None, [said, self._witness.problem, self._failure, self._problem])),
        }  # fmt: skip

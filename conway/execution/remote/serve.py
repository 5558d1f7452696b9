"""The worker's end: claim an order, run it, and report. It has no journal and calls no model."""

import json
import logging
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from conway.errors import ConwayError, Refused, Transient
from conway.execution import operations, process, pulse, sandbox, workdir
from conway.execution.command import ShellCommand
from conway.execution.remote import line
from conway.execution.remote.line import Exchange, Packet, RemoteCommand, Result
from conway.settings.home import expand
from conway.settings.load import Config

log = logging.getLogger(__name__)
GRANT_WITHIN = 10.0


@dataclass
class Running:
    stop: threading.Event = field(default_factory=threading.Event)
    over: threading.Event = field(default_factory=threading.Event)


class Server:
    def __init__(self, config: Config, runner: str) -> None:
        self.config = config
        self.runner = runner  # the same after a restart, which can then end what was left running
        self.taking = True
        self.last_message = time.monotonic()
        self.exchanges: set[str] = set()
        self.running: dict[str, Running] = {}
        self._lock = threading.Lock()

    def serve(self, call: str) -> None:
        token, self.last_message = uuid.uuid4().hex, time.monotonic()
        self.exchanges.add(token)
        try:
            if self.taking:
                self._exchange(call, token)
        finally:
            self.exchanges.discard(token)

    def _exchange(self, call: str, token: str) -> None:
        exchange = Exchange(line.connect(self.config.settings.broker_url), f"{call}:{token}", call, GRANT_WITHIN)
        asked = time.time()
        exchange.say(Packet(token=token, says="claim"))
        while not (packet := exchange.listen(token)):
            if exchange.is_silent():
                return  # the message was stale or doubled
        order = packet.order
        # The active node may have given up on an order that took so long to arrive.
        if order is None or time.time() - asked > order.silence:
            exchange.say(Packet(token=token, says="result", result=Result(output="It came too late", refused=True)))
            return
        exchange.silence = order.silence
        exchange.say(Packet(token=token, says="busy"))
        mine = Running()
        follower = threading.Thread(target=self._follow, args=(exchange, token, mine), daemon=True)
        follower.start()
        try:
            result = self._in_turn(order, mine, f"{self.runner}-{token}")
        except (Refused, ConwayError) as error:
            result = Result(output=str(error), refused=True)
        except Transient as error:
            result = Result(output=str(error), busy=True)
        except Exception as error:
            log.exception("An order failed inside Conway")
            result = Result(output=f"The worker hit an error ({type(error).__name__}: {error})")
        exchange.say(Packet(token=token, says="result", result=result))
        follower.join()

    def _follow(self, exchange: Exchange, token: str, mine: Running) -> None:
        """Keep talking while the command runs, and end it once nobody waits for it."""
        while not exchange.is_silent():
            packet = exchange.listen(token)
            if packet and packet.says == "bye":
                break
            if packet and packet.says == "cancel":
                mine.stop.set()
        mine.stop.set()

    def _in_turn(self, order: RemoteCommand, mine: Running, marker: str) -> Result:
        """A new order for a task means that its earlier one was given up, and no check may race with that."""
        with self._lock:
            earlier, self.running[order.task] = self.running.get(order.task), mine
        try:
            if earlier:
                earlier.stop.set()
                if not earlier.over.wait(order.silence):
                    raise Refused("This task's earlier command has not ended")
            is_models_command = order.kind in ("host", "sandbox") and not order.by_owner
            with pulse.beating(self.config.home, order.step) if is_models_command else nullcontext():
                return self._run(order, marker, mine.stop.is_set)
        finally:
            mine.over.set()
            with self._lock:
                if self.running.get(order.task) is mine:
                    del self.running[order.task]

    def _run(self, order: RemoteCommand, marker: str, stopped: Callable[[], bool]) -> Result:
        config, folder = self.config, self._folder(order.folder)
        if order.kind == "tainted":
            return Result(exit_code=int(workdir.changed_since_stamp(config.home, folder)))
        if not order.by_owner:
            if reason := workdir.unfit(config.home, folder):
                raise Refused(reason)
            workdir.stamp(config.home, folder, time.time())
        if order.kind == "operation":
            found = operations.run(config, folder, order.text, order.args)
            return Result(output=json.dumps(found), exit_code=0)
        log.info("Running a command %s in %s", "on the host" if order.kind == "host" else "in the sandbox", folder)
        command = ShellCommand(config, order.text, order.timeout, folder, marker, stopped, order.task)
        if order.kind == "host":
            finished = command.on_host(order.variables, order.by_owner)
        elif problem := sandbox.problem(config.home):
            raise Refused(problem)
        elif order.kind == "check":
            hosts = order.args.get("hosts", ())
            finished = command.as_check(order.network, order.args["snapshot"], hosts, order.by_owner)
        else:
            finished = command.in_sandbox(order.network, order.args.get("hosts", ()))
        return Result(output=finished.output, exit_code=finished.exit_code, cancelled=finished.cancelled)

    def _folder(self, name: str) -> Path:
        if name.isalnum():
            (folder := self.config.home.work / name).mkdir(parents=True, exist_ok=True)
            return folder
        folder = expand(name)
        if not folder.is_absolute() or not folder.is_dir():
            raise Refused(f"{name} is not a folder that exists")
        return folder.resolve()

    def finish(self, grace: float) -> None:
        """Give running commands time, then end them. Their results are still reported."""
        self.taking = False
        self._wait(lambda: not self.running, grace)
        for running in list(self.running.values()):
            running.stop.set()
        self._wait(lambda: not self.exchanges, 3)
        process.end_running(self.config.home, self.runner)

    @staticmethod
    def _wait(done: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not done() and time.monotonic() < deadline:
            time.sleep(0.02)

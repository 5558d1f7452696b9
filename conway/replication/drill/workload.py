"""Work for a throwaway pair. Each step appends a line to a file outside both nodes, and that file is the judge."""

import itertools
import shlex
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path

from conway.context import Runtime
from conway.core.spec import make_spec
from conway.errors import ConwayError
from conway.journal import steps, tasks
from conway.owner import answers
from conway.replication.drill.nodes import LocalNode

STEPS = 3


class Workload:
    def __init__(self, folder: Path, pause: float = 0.1) -> None:
        self.file, self._pause = folder / "effects", pause
        self.file.touch()
        self.promised: list[str] = []  # the effects of every task that a node acknowledged
        self._numbers = itertools.count(1)
        self._runtimes: dict[str, Runtime] = {}
        self._stop = threading.Event()
        self._feeder: threading.Thread | None = None

    def runtime(self, machine: LocalNode) -> Runtime:
        """Open a node's home as a command on that machine would."""
        if machine.name not in self._runtimes:
            self._runtimes[machine.name] = Runtime(machine.home)
        return self._runtimes[machine.name]

    def add(self, machine: LocalNode) -> None:
        number = next(self._numbers)
        names = [f"{number}.{step}" for step in range(STEPS)]
        path = shlex.quote(str(self.file))
        commands = [f'echo {name} "${{HOME##*/}}" >> {path}; sleep {self._pause}' for name in names]
        spec = make_spec({"steps": commands, "node": "any"}, "The drill")
        tasks.create(self.runtime(machine).journal, f"Drill {number}", spec, tasks.Origin("load"))
        self.promised += names

    def feed(self, machine: LocalNode, backlog: int) -> None:
        """Keep so many effects waiting, until `stop`."""

        def keep() -> None:
            while not self._stop.wait(0.02):
                if len(self.promised) - len(self.lines()) < backlog:
                    with suppress(ConwayError):
                        self.add(machine)

        self._stop.clear()
        self._feeder = threading.Thread(target=keep, daemon=True, name=machine.name)
        self._feeder.start()

    def feeds(self, machine: LocalNode) -> bool:
        return bool(self._feeder and self._feeder.is_alive() and self._feeder.name == machine.name)

    def stop(self) -> None:
        self._stop.set()
        if self._feeder:
            self._feeder.join()

    def lines(self) -> list[list[str]]:
        """Each effect's name, and the node that started it."""
        return [line.split() for line in self.file.read_text().split("\n")[:-1]]

    def by(self, machine: LocalNode) -> int:
        return sum(node == machine.name for _, node in self.lines())

    def settled(self, machine: LocalNode) -> bool:
        """Answer for each unknown step as an owner would, by looking. Whether all tasks have ended."""
        rt = self.runtime(machine)
        for task in tasks.recent(rt.journal, 1000, "waiting"):
            if task.source == "load" and (step := steps.last(rt.journal, task.id)) and step.state == "unknown":
                with suppress(ConwayError):
                    answers.resolve(rt, task.id, step.args["command"].split()[1] in (name for name, _ in self.lines()))
        sql = "SELECT count(*) FROM tasks WHERE source = 'load' AND state IN ('queued', 'running', 'waiting')"
        return not rt.journal.value(sql)

    def tally(self) -> dict[str, int]:
        seen = Counter(name for name, _ in self.lines())
        lost = sum(name not in seen for name in self.promised)
        return {"effects": seen.total(), "lost": lost, "repeated": seen.total() - len(seen)}

    def forget(self, machine: LocalNode) -> None:
        """Let go of its journal, which the next handover replaces."""
        self._runtimes.pop(machine.name).journal.close()

    def close(self) -> None:
        self.stop()
        while self._runtimes:
            self._runtimes.popitem()[1].journal.close()

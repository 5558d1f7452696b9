"""What every adapter is handed: the current settings, the journal and the gate."""

import shutil
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar, cast

from conway import registry
from conway.core import places
from conway.core.types import Step, Task
from conway.errors import ConwayError, Refused
from conway.journal import faults, health, tasks
from conway.journal.db import Journal
from conway.settings.home import Home, file_stamp
from conway.settings.load import Config, load
from conway.settings.schema import Settings
from conway.settings.secrets import Secrets
from conway.util import locks
from conway.util.clock import Clock

if TYPE_CHECKING:
    from conway.replication.failover.node import Node


P = ParamSpec("P")
T = TypeVar("T")


class Runtime:
    def __init__(self, home: Home | None = None, guard_writes: bool = True, config: Config | None = None) -> None:
        """Open a home's settings and journal.

        With `guard_writes`, only the active node of a pair may write, and a durable write waits for the standby.

        That suits whatever takes the owner's word. The worker and the supervisors use the gate themselves.

        A given `config` stands in for the settings' files until the first `refresh`, which may find them broken.
        """
        self.home = home or Home()
        self._stamp = [] if config else self._files_stamp()
        self.config: Config = config or load(self.home)
        self.node: Node = registry.load(registry.NODE)(self, guard_writes)
        self.journal = Journal(self.home, self.mask, self.node)
        self.stopping = threading.Event()
        self.clock = Clock()

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @property
    def secrets(self) -> Secrets:
        return self.config.secrets

    def mask(self, text: str) -> str:
        return self.config.secrets.mask(text)

    @cached_property
    def runner(self) -> str:
        """This process's name in the journal. Its file lock shows others that it lives."""
        return locks.become_runner(self.home)

    def today(self) -> str:
        return datetime.fromtimestamp(time.time(), self.settings.zone).date().isoformat()

    def reload(self) -> bool:
        """Read the settings again if their files have changed, and return whether they had. Raises ConwayError."""
        if (stamp := self._files_stamp()) == self._stamp:
            return False
        try:
            self.config = load(self.home)
        finally:
            self._stamp = stamp
        return True

    def refresh(self) -> None:
        """Take up edits to the settings. While they are broken, the last good ones stay in force."""
        try:
            if self.reload():
                health.record(self.journal, "settings", None)
                tasks.end_holds(self.journal)
        except ConwayError as error:
            health.record(self.journal, "settings", f"{error}. The last good settings stay in force.", tell=True)

    def request_poll(self, source: str) -> None:
        """Ask the worker, from any process, to poll a source now."""
        with self.journal.write():
            self.journal.put(f"poll:{source}", True)
            self.journal.announce()

    def disk_problem(self) -> str | None:
        if shutil.disk_usage(self.home.path).free < (floor := self.settings.min_free_mb) * 1_000_000:
            return f"Less than {floor:,} MB of disk is free, so no new step starts"
        return None

    def storage_problems(self) -> dict[str, str | None]:
        return {"disk": self.disk_problem(), "journal": faults.damage(self.home)}

    def held(self) -> str | None:
        """Why no new step may start now, if there is a reason."""
        if self.stopping.is_set():
            return "Conway is stopping"
        if self.journal.get("paused"):
            return "Conway is paused; `conway resume` lets it go on"
        return self.node.held() or self.disk_problem() or faults.damage(self.home)

    def with_reason(self, task: Task) -> Task:
        """Return the task with whatever holds up all work as its reason, if it has none of its own."""
        stands_still = task.state in ("queued", "running") and not task.reason
        return replace(task, reason=self.held()) if stands_still else task

    def _files_stamp(self) -> list[str | None]:
        return [file_stamp(self.home.toml), file_stamp(self.home.env)]


def once_per_settings(derive: Callable[Concatenate[Runtime, P], T]) -> Callable[Concatenate[Runtime, P], T]:
    """Keep the results of a function that depends only on the settings and its arguments, until the settings change."""

    @wraps(derive)
    def kept(rt: Runtime, /, *args: P.args, **options: P.kwargs) -> T:
        derived, key = rt.config.derived, (derive, args, *options.items())
        if key not in derived:
            derived[key] = derive(rt, *args, **options)
        return cast(T, derived[key])

    return kept


@dataclass(frozen=True)
class StepContext:
    """One step's use of a tool."""

    rt: Runtime
    task: Task
    step: Step

    @property
    def workdir(self) -> Path:
        """Return the workdir as a path on this machine."""
        if worker := places.worker_of(self.task.workdir):
            raise Refused(
                f"This task's files are on the worker {worker}, where only bash, read, write and edit can reach them"
            )
        return Path(self.task.workdir)

    @property
    def by_owner(self) -> bool:
        return self.step.author == "owner"

    @property
    def marker(self) -> str:
        """Set in the environment of the step's processes, so that they can be found after a crash."""
        return f"{self.step.runner}-{self.step.id}"

    def task_state(self) -> str | None:
        """Return the state that the task has now, which may have changed since the step was claimed."""
        return cast(str | None, self.rt.journal.value("SELECT state FROM tasks WHERE id = ?", self.task.id))

    def cancelled(self) -> bool:
        return self.task_state() == "cancelled"

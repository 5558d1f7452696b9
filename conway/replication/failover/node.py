"""This machine's part in a pair, as each of its processes sees it. With no standby set up, it allows everything."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conway.context import Runtime
from conway.core.types import Step, Task
from conway.errors import ConwayError, Transient
from conway.replication.failover import control, gate, state

if TYPE_CHECKING:
    from conway.replication.config_sync import Packer


class Node:
    def __init__(self, rt: Runtime, guard_writes: bool) -> None:
        self._rt, self._pulse = rt, gate.Pulse(rt.home)
        self._packer: Packer | None = None
        self.guard_writes = guard_writes
        self.is_standby = state.role(rt.home) == "standby"

    def gate(self) -> None:
        """Wait until the standby has all that is committed. Raises Transient to forbid an outside effect."""
        if (role := state.role(self._rt.home)) and state.permit(self._rt.home).mode == "gated":
            self._pack_settings(role)
        gate.gate(self._rt.home, self._pulse)

    def _pack_settings(self, role: state.Role) -> None:
        """A job or a setting that was just changed must be on the standby before anyone is told that it has been."""
        from conway.replication.config_sync import Packer

        if state.leader(self._rt.journal) == role:
            self._packer = self._packer or Packer(self._rt, role)
            self._packer.pack()

    def cover(self, task: Task | None) -> None:
        """Wait until a takeover would count the model call that was just reserved. Raises Transient to forbid it."""
        if state.permit(self._rt.home).mode != "open":
            from conway.replication.failover import allowance

            allowance.cover(self._rt, task, self.gate)

    def carry(self, folder: Path | str, root_id: int | None = None) -> None:
        """Copy a workdir, and the home's files that a step can change, into the journal, if that has a copy."""
        if self.is_paired() or self._rt.settings.failover.backup_url:
            from conway.replication import carry

            carry.pack_work(self._rt, folder, root_id)

    def caution(self, step: Step) -> str:
        """Return a line for the owner to read before they say whether a step happened, if there is one."""
        from conway.replication.failover import loose_ends

        return f"\n{loose_ends.WARNING}" if step.id in self._rt.journal.get(loose_ends.CUT_OFF, []) else ""

    def held(self) -> str | None:
        """Return why this node may start no step, if it may not."""
        return gate.held(self._rt.home)

    def role(self) -> state.Role | None:
        return state.role(self._rt.home)

    def has_the_files(self) -> bool:
        """Return whether this machine's files go with its journal, as they do unless the other node has the work."""
        role, home = self.role(), self._rt.home
        return role is None or (state.leader(self._rt.journal) == role and state.permit(home).mode != "closed")

    def is_paired(self) -> bool:
        return state.role(self._rt.home) is not None

    def place(self, task: Task, step: Step) -> None:
        """Raise Transient if the step belongs on the other node."""
        from conway.replication import carry, lag

        lag.ask_first(self._rt, task, step)
        carry.require_folder(self._rt, task)
        if role := state.role(self._rt.home):
            from conway.replication.failover.placement import place

            place(self._rt, role, task, step)

    def commands(self) -> dict[str, Callable[[], str]]:
        """Return the owner's commands for the pair. Each returns what to tell them."""
        names = ("promote", "failback", "detach") if self.is_paired() else ()
        return {name: partial(control.by_chat, self._rt.home, name) for name in names}

    def status(self) -> dict[str, Any] | None:
        return control.status(self._rt.home)

    def before_write(self) -> None:
        if self.guard_writes:
            gate.require_active(self._rt.home)

    def after_durable_write(self) -> None:
        try:
            if self.guard_writes:
                self.gate()
        except Transient:
            raise ConwayError(
                "This is saved here, but the standby has not confirmed it, so a takeover may lose it. "
                "Look at `conway status` and `conway tasks` before you repeat it."
            ) from None

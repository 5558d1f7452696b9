"""Run one shell command on this machine, in the sandbox or with the owner's rights."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from conway.execution import borrowed, credentials, known_tokens, process, sandbox, snapshot
from conway.execution.git.collect import NOT_KEPT
from conway.execution.process import Finished
from conway.execution.proxy import indexes
from conway.execution.proxy.policy import Network, Policy
from conway.settings.load import Config

CANNOT_WRITE = r"(?i)read-?only|not permitted"
READ_ONLY = "The workdir is too large to copy, so a check can only read it. It may write to ~."


@dataclass(frozen=True)
class ShellCommand:
    """Shell text, and all that it takes to run it on this machine."""

    config: Config
    text: str
    timeout: float
    folder: Path
    marker: str
    cancelled: Callable[[], bool]
    task: str | None = None  # whose home and /tmp the sandbox has

    def on_host(self, variables: Mapping[str, str], by_owner: bool) -> Finished:
        """Run it with the owner's rights. Text that the model wrote gets no variable that holds a secret."""
        env = {name: value for name, value in os.environ.items() if by_owner or self._is_plain(value)}
        argv, env = ["bash", "-c", self.text], env | dict(variables)
        finished = process.run(self.config, argv, self.folder, env, self.timeout, self.marker, self.cancelled)
        # The output may be that of `git remote -v`, so a password in a URL is masked as well.
        return finished if by_owner else replace(finished, output=credentials.mask(finished.output, with_urls=True))

    def in_sandbox(self, network: Network, hosts: Sequence[str] = ()) -> Finished:
        """Run it confined to its folder. `hosts` are those that the owner let this task download from."""
        known_tokens.note(self.folder, self.text)
        return self._confined(self._terms(network, hosts))

    def warm(self, network: bool) -> None:
        """Begin to build the sandbox that `in_sandbox` will need."""
        self._terms(network, ()).warm()

    def look(self) -> Finished:
        """Run text of Conway's own, which changes nothing, in the sandbox."""
        return self._confined(replace(self._terms(False, ()), keeps_git=False))

    def as_check(
        self, network: Network, snapshot_name: str | None, hosts: Sequence[str] = (), by_owner: bool = False
    ) -> Finished:
        """Run it in a throwaway copy of a snapshot, or of the folder as it is.

        A folder too large to copy is used itself. No undo covers that, so only the owner's check may change it.
        """
        home = self.config.home

        def run(copy: snapshot.Copy | None) -> Finished:
            terms = self._terms(network, hosts)
            if copy:
                terms = replace(terms, keeps_git=False, copy=copy, snapshot=snapshot_name)
            elif not by_owner:
                terms = replace(terms, keeps_git=False, is_read_only=True)
            return self._confined(terms)

        with snapshot.throwaway(home, self.folder, snapshot_name, self.task) as copy:
            finished = run(copy)
        if copy and finished.exit_code and borrowed.is_to_blame(copy, finished.output):
            with snapshot.throwaway(home, self.folder, snapshot_name, self.task) as copy:
                if copy and borrowed.take(copy, self.folder, snapshot.hidden(home, self.folder)):
                    return run(copy)
        return finished

    def _terms(self, network: Network, hosts: Sequence[str]) -> sandbox.Confinement:
        settings = self.config.settings
        owners = indexes.find(self.config.home.path, self.task or self.marker)
        policy = Policy(network, [*settings.sandbox.hosts, *hosts], settings.http.allow, owners)
        return sandbox.Confinement(self.config.home, settings.sandbox, self.folder, self.task, policy)

    def _confined(self, terms: sandbox.Confinement) -> Finished:
        finished, notes = terms.run(self.config, self.text, self.timeout, self.marker, self.cancelled), terms.notes
        output = finished.output
        if terms.is_read_only and finished.exit_code and re.search(CANNOT_WRITE, output):
            notes.append(READ_ONLY)
        if notes:
            output = "\n".join(filter(None, [output.rstrip("\n"), *(f"[{note}]" for note in notes)])) + "\n"
        is_lost = finished.exit_code == 0 and any(note.startswith(NOT_KEPT) for note in notes)
        return replace(finished, output=credentials.mask(output), exit_code=1 if is_lost else finished.exit_code)

    def _is_plain(self, value: str) -> bool:
        return credentials.mask(self.config.secrets.mask(value)) == value

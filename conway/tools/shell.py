"""The two places where shell text runs: on the host, or in the sandbox."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from conway.agent.types import Outcome
from conway.runtime.tool import Call
from conway.tools import process, sandbox
from conway.tools.process import Finished


def on_host(
    call: Call,
    text: str,
    timeout: float,
    cwd: Path,
    variables: Mapping[str, str] = {},
    by_owner: bool = False,
) -> Finished:
    """Text that the model wrote gets no variable that holds a secret."""
    secrets = call.rt.secrets
    env = dict(os.environ)
    if not by_owner:
        env = {name: value for name, value in env.items() if secrets.mask(value) == value}
    return process.run(_held(text), cwd, env | dict(variables), timeout, call.marker, secrets, call.cancelled)


def in_sandbox(call: Call, text: str, timeout: float) -> Finished:
    rt = call.rt
    on_mac = sys.platform == "darwin"
    shell = _held(text) if on_mac else ["bash", "-c", text]
    argv, env = sandbox.command(rt.home, call.workdir, shell, call.task.spec.network, rt.settings.sandbox.read)
    finished = process.run(argv, call.workdir, env, timeout, call.marker, rt.secrets, call.cancelled)
    if on_mac:  # on Linux they go with their PID namespace
        process.end(call.marker)
    return finished


def outcome(finished: Finished, outside: bool) -> Outcome:
    """Exit code 0 is no receipt. A command that was ended part-way may have done some of its work."""
    ended = outside and finished.exit_code is None
    return Outcome(finished.output, finished.exit_code == 0, finished.exit_code, "doubtful" if ended else None)


def _held(text: str) -> list[str]:
    """An outer shell keeps the step's marker, even if the command clears its own environment."""
    return ["/bin/sh", "-c", 'bash -c "$1"; exit', "conway", text]

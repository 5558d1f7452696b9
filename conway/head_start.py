"""Tell a running cluster of `conway run GOAL` before the command has loaded, which takes a fifth of a second.

It is only a hint. The command still submits the task, under the same key, and so finds it under way or makes it.
"""

import json
import os
import select
import signal
import time
import zlib
from contextlib import suppress
from typing import NamedTuple

from conway.errors import ConwayError
from conway.settings.home import Home, expand
from conway.settings.secrets import quotes_a_variable

GOOD_FOR = 1.0  # seconds; by then the command has either submitted the task or refused it
INTERRUPTIONS = {signal.SIGINT, signal.SIGTERM}
# As it was when this process began. A command refuses to work beside a worker of an earlier format.
JOURNAL_FORMAT = sorted(os.listdir(os.path.join(os.path.dirname(__file__), "journal", "migrations")))

key: str | None = None  # of the task that this process has hinted at


class Hint(NamedTuple):
    key: str
    goal: str
    workdir: str | None
    sent_at: float
    overrides: int  # a checksum of the format and the settings in the environment, for which the command might refuse


def send(arguments: list[str]) -> None:
    """Send the hint, if the arguments are plain enough for the worker to make the very task that the command would."""
    global key
    match [each for each in arguments if each != "--json"]:
        case ["run", goal]:
            folder = None
        case ["run", goal, "--workdir", folder] | ["run", "--workdir", folder, goal] if folder and folder[0] != "-":
            pass
        case _:
            return
    if goal.startswith("-") or goal.endswith(".md") or quotes_a_variable(goal, os.environ):
        return
    with suppress(ConwayError, OSError, UnicodeError):  # the command will name the fault
        hint = Hint(os.urandom(16).hex(), goal, folder and os.path.realpath(expand(folder)), time.time(), _overrides())
        line = json.dumps(hint, ensure_ascii=False).encode()
        if len(line) + 2 <= select.PIPE_BUF:  # a longer write could be mixed with another's
            home = Home()
            signal.pthread_sigmask(signal.SIG_BLOCK, INTERRUPTIONS)
            if home.wake_worker(line):
                key = hint.key
            else:
                allow_interruption()


def allow_interruption() -> None:
    """Let through a Ctrl-C that was held back until the command knew which task to cancel."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, INTERRUPTIONS)


def read(lines: bytes) -> list[Hint]:
    """Return the hints that are still good, of what came through the worker's pipe."""
    hints = [Hint(*json.loads(line)) for line in lines.split(b"\n") if line.startswith(b"[")]
    return [hint for hint in hints if 0 <= time.time() - hint.sent_at < GOOD_FOR and hint.overrides == _overrides()]


def _overrides() -> int:
    found = sorted(
        item for item in os.environ.items() if item[0].upper().startswith("CONWAY_") and item[0] != "CONWAY_HOME"
    )
    return zlib.crc32(ascii([JOURNAL_FORMAT, found]).encode())

"""Which machine a folder is on. One on a worker is written `NAME:path`, as for scp."""

import re
import uuid

from conway.errors import ConwayError
from conway.settings.core import Command
from conway.settings.home import expand
from conway.settings.worker import NAME, check_name

# These speak of the failover pair. Every other name is a worker's.
PAIR = ("any", "primary", "standby")


def is_worker(node: str | None) -> bool:
    return bool(node) and node not in PAIR


def worker_name(name: str) -> str:
    try:
        if not is_worker(check_name(name)):
            raise ValueError(f"{', '.join(PAIR)} stand for the failover pair")
    except ValueError as error:
        raise ConwayError(f"'{name}' cannot be a worker's name: {error}") from None
    return name


def worker_of(place: str) -> str | None:
    found = re.match(f"({NAME}):", place)
    return found[1] if found else None


def folder_of(place: str) -> str:
    return place.partition(":")[2] if worker_of(place) else place


def on_worker(node: str, folder: str | None) -> str:
    """Return the workdir's name for a folder on a worker.

    With no folder it is a fresh one, whose name stays unique even if a restored journal reuses task numbers.
    """
    if folder and not re.match(r"/|~(/|$)", folder):
        raise ConwayError(f"The folder {folder} is on the worker {node}, so its path must start with / or ~/")
    return f"{node}:{folder or uuid.uuid4().hex[:16]}"


def is_fresh(place: str) -> bool:
    """Whether it is a task's own folder on a worker."""
    return bool(re.fullmatch(f"{NAME}:[0-9a-f]{{16}}", place))


def of_command(command: Command) -> str | None:
    """The folder that a named command runs in, if it has one other than the home directory here."""
    if is_worker(command.node):
        return on_worker(command.node or "", str(command.dir or "~"))
    return str(expand(command.dir)) if command.dir else None


def as_command(workdir: str) -> dict[str, str]:
    """Return the `node` and `dir` of a named command that runs in exactly this workdir."""
    worker = worker_of(workdir)
    return ({"node": worker} if worker else {}) | {"dir": folder_of(workdir)}


def spelt_out(command: Command) -> str:
    """Return a named command as the owner is shown it: its folder, and its text."""
    return f"# in {of_command(command) or '~'}\n$ {command.run}"

"""What a node keeps on disk about the pair, and the permit by which its processes learn what they may do."""

import json
import os
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from conway.errors import ConwayError
from conway.settings.home import Home, flush, write_text

if TYPE_CHECKING:
    from conway.journal.db import Journal

Role = Literal["primary", "standby"]
SECTOR = 512
# Version 0.1 stored these in a list.
BY_POSITION = {"standby": ("phase", "epoch", "led", "seen", "lagging", "seal"), "primary": ("following", "promised")}


@lru_cache(maxsize=1)  # each stage asks for the role
def folder(home: Home) -> Path:
    return home.path / "failover"


def role(home: Home) -> Role | None:
    if not os.access(folder(home), os.F_OK):
        return None
    if (folder(home) / "standby.json").exists():
        return "standby"
    return "primary" if (folder(home) / "primary.json").exists() else None


def leader(journal: "Journal") -> str:
    """Return the node whose files go with this journal: the last to have taken it up."""
    return str(journal.value("SELECT node FROM takeovers ORDER BY id DESC LIMIT 1") or "primary")


def save(home: Home, node: Role, values: dict[str, Any]) -> None:
    """One sector, overwritten in place: a power cut leaves the old or the new, and a full disk is no obstacle."""
    folder(home).mkdir(0o700, exist_ok=True)
    path, text = folder(home) / f"{node}.json", json.dumps(values).ljust(SECTOR)
    if not path.exists():
        write_text(path, text)
        flush(path.parent)
    with path.open("r+") as file:
        file.write(text)
    flush(path)


def saved(home: Home, node: Role) -> dict[str, Any]:
    path = folder(home) / f"{node}.json"
    try:
        found = json.loads(path.read_text())
        named = dict(zip(BY_POSITION[node], found, strict=False)) if isinstance(found, list) else found
        return {name: tuple(value) if isinstance(value, list) else value for name, value in named.items()}
    except (ValueError, TypeError, AttributeError):
        raise ConwayError(f"{path} is damaged. Remove its folder, and pair again with `conway standby init`.") from None


class Permit(NamedTuple):
    """Whether effects may start on this node.

    `open`: effects start freely. `gated`: each waits for the standby. `closed`: none starts.
    """

    mode: Literal["open", "gated", "closed"]
    why: str = ""  # no new step starts, if there is a reason
    epoch: int = 0
    lease: float = 0
    until: float = 0
    superseded: bool = False


def publish(home: Home, permit: Permit) -> None:
    draft = home.run / "permit.new"
    try:
        draft.write_text(json.dumps([os.getpid(), *permit]))
        draft.replace(home.run / "permit")
    except OSError:
        (home.run / "permit").unlink(missing_ok=True)  # with none, nothing is permitted


def permit(home: Home) -> Permit:
    """A permit counts only while the supervisor that wrote it lives."""
    from conway.util import locks

    if (node := role(home)) is None:
        return Permit("open")
    try:
        pid, *values = json.loads((home.run / "permit").read_text())
        if locks.cluster_is_up(home) and locks.cluster_lock(home).read_text() == str(pid):
            return Permit(*values)
    except (OSError, ValueError):
        pass
    start = "conway up" if node == "primary" else "conway standby run"
    return Permit("closed", f"This {node} is not running, and the other node may be active. `{start}` starts it")

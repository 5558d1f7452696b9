"""What Conway itself does in a workdir. Each takes and returns JSON, so it runs the same on a remote worker."""

import base64
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from conway.errors import Refused
from conway.execution import files, installs, restore, snapshot, survey, task_changes, workdir
from conway.execution.tree import is_within
from conway.settings.load import Config

MAX_CHANGES = 40
MAX_SHOWN = 6  # changed files whose beginning is shown
SHOWN = 1500
MAX_HANDED = 20_000_000  # bytes of a file that a worker sends back


def changes(config: Config, folder: Path, name: str) -> list[str] | None:
    """Describe the changes since a snapshot, one file each, or return None if they cannot be known."""
    if (found := snapshot.changes(config.home, folder, name)) is None:
        return None
    # An install is named by its folder, or its many files would crowd out the work.
    installed = {path for path in found if found.get(f"{path}/pyvenv.cfg") == "added" or path.endswith(".egg-info")}
    found = {path: how for path, how in found.items() if not is_within(path.rpartition("/")[0], installed)}
    lines, room = [], MAX_SHOWN
    for path, how in list(found.items())[:MAX_CHANGES]:
        lines.append(f"File {how}: {path}")
        if (
            how == "added"
            and room
            and not survey.MAY_BE_SECRET.search(path)
            and (head := survey.head(config, folder, path, SHOWN))
        ):
            lines[-1] += f"\n{head}"
            room -= 1
    if len(found) > MAX_CHANGES:
        lines.append(f"And {len(found) - MAX_CHANGES:,} more files")
    return lines


OPERATIONS: dict[str, Callable[..., Any]] = {
    "read": lambda config, folder, **args: files.read(folder, config.secrets.mask, **args),
    "write": lambda config, folder, **args: files.write(folder, **args),
    "edit": lambda config, folder, **args: files.edit(folder, config.secrets.mask, **args),
    "bytes": lambda config, folder, path: base64.b64encode(workdir.read(folder, path, MAX_HANDED)).decode(),
    "survey": survey.describe,
    "warm": lambda config, folder, task: snapshot.warm(config.home, folder, task),
    "snapshot": lambda config, folder, **args: snapshot.take(config.home, folder, **args),
    "record": lambda config, folder, **args: snapshot.record(config.home, folder, **args),
    "added_urls": lambda config, folder, **args: snapshot.added_urls(config.home, folder, **args),
    "has_snapshot": lambda config, folder, name: snapshot.has_files(config.home, folder, name),
    "diff": task_changes.diff,
    "undo": restore.undo,
    "changes": changes,
    "installs": installs.since,
}


def run(config: Config, folder: Path, operation: str, args: dict[str, Any]) -> Any:
    if reason := workdir.unfit(config.home, folder):
        raise Refused(reason)
    if operation in ("snapshot", "record", "added_urls", "diff", "undo") and os.path.realpath(folder) != str(folder):
        raise Refused(f"The workdir {folder} has become a link to somewhere else")
    if operation == "snapshot":  # a remote worker has no other occasion
        snapshot.prune(config.home)
    return OPERATIONS[operation](config, folder, **args)

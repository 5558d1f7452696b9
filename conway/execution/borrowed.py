"""Give a check its own installed packages, when borrowing the workdir's is what made it fail.

A borrowed folder is a mount, so it cannot be removed, and in an overlay the folders inside it cannot be renamed.
"""

import os
import re
import shutil
from pathlib import Path

from conway.execution import snapshot
from conway.execution.snapshot import Copy
from conway.execution.tree import is_within

MOUNT_ERROR = re.compile(r"(?i)resource busy|cross-device link")


def is_to_blame(copy: Copy, output: str) -> bool:
    return bool(copy.packages and MOUNT_ERROR.search(output))


def take(copy: Copy, workdir: Path, hidden: frozenset[str]) -> bool:
    """Put the borrowed folders themselves into the copy. Return False if they are too large, or cannot be read."""
    room, files = min(snapshot.MAX_BYTES, shutil.disk_usage(copy.path).free // 4), 0

    def left_out(folder: str, entries: list[str]) -> list[str]:
        return [name for name in entries if is_within(os.path.relpath(f"{folder}/{name}", workdir), hidden)]

    def copy_file(source: str, target: str) -> None:
        nonlocal room, files
        room, files = room - os.lstat(source).st_size, files + 1
        if room < 0 or files > snapshot.MAX_FILES:
            raise OverflowError  # copytree would go on after an OSError
        shutil.copy2(source, target, follow_symlinks=False)

    try:
        for name in copy.packages:
            shutil.copytree(workdir / name, copy.path / name, symlinks=True, ignore=left_out, copy_function=copy_file)
            copy.shared.remove(name)
    except (OSError, OverflowError):
        return False
    return True

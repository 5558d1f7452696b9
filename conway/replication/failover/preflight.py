"""What could not run on the standby."""

import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from conway.context import Runtime
from conway.errors import ConwayError
from conway.replication import config_sync
from conway.replication.failover import placement
from conway.settings.home import expand, read_text
from conway.settings.load import read_env


def survey(rt: Runtime) -> dict[str, Any]:
    """List what the standby has as it takes over. It holds the names of variables, never their values."""
    from conway.execution import sandbox

    found = [f"The model's commands: {problem}"] if (problem := sandbox.problem(rt.home)) else []
    for name, command in rt.settings.commands.items():
        program = command.run.split()[0] if command.run.split() else ""
        if placement.belongs_to(command.node, "primary") == "primary":
            found.append(f'The command {name}: it waits for the primary, as it does not say node = "any"')
        elif command.node in ("any", "standby") and command.dir and not expand(command.dir).is_dir():
            found.append(f"The command {name}: the standby has no folder {command.dir}")
        elif command.node in ("any", "standby") and _is_missing(program):
            found.append(f"The command {name}: the standby has no program {program}")
    return {"obstacles": found + _jobs(rt), "variables": sorted(read_env(rt.home))}


def _is_missing(word: str) -> bool:
    if not word.replace("-", "").replace("_", "").isalnum() or shutil.which(word):
        return False
    return subprocess.run(["bash", "-c", 'type "$0"', word], capture_output=True, timeout=10).returncode != 0


def _jobs(rt: Runtime) -> list[str]:
    from conway.owner.intake import read_task_file

    names = {str(config_sync.guest(rt.home, row[0])): row[0] for row in rt.journal.rows("SELECT name FROM files")}
    paths, found = [], []
    with suppress(ConwayError, ValueError):
        paths = config_sync.task_files(read_text(rt.home.path / config_sync.JOBS))
    for path in paths:
        title = f"The task file {names.get(path, path)}"
        try:
            spec = read_task_file(config_sync.source(rt.home, path))[1]
        except ConwayError:
            found.append(f"{title}: it could not be read on the primary")
            continue
        if (why := placement.needs_host(spec)) and placement.belongs_to(spec.node, "primary") == "primary":
            found.append(f"{title}: it waits for the primary, because {why} there")
        elif spec.workdir and spec.node in ("any", "standby") and not Path(spec.workdir).is_dir():
            found.append(f"{title}: the standby has no folder {spec.workdir}")
    return found

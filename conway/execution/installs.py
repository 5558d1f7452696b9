"""What a task has installed into its workdir, which is no proof of its other changes."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TypedDict
from urllib.parse import unquote

from conway.errors import Refused
from conway.execution import snapshot, workdir
from conway.execution.tree import is_within
from conway.settings.load import Config

LEFT_BY_INSTALLERS = re.compile(r"(\.lock|-lock\.(json|yaml)|\.egg-info(/.*)?)$")
PROJECT_FILES = ("pyproject.toml", "setup.py")
MAX_RECORD = 10_000  # bytes


class Installs(TypedDict):
    is_the_work: bool  # nothing else has changed, or what was installed is a project that the task wrote
    projects: list[str]  # the workdir's own Python projects of which an environment holds a copy


def since(config: Config, folder: Path, name: str) -> Installs | None:
    """Describe what was installed since a snapshot, if anything was."""
    if not (packages := snapshot.new_packages(config.home, folder, name)):
        return None
    projects = sorted({project for path in packages for project in _copied_projects(folder, path)})
    changed = snapshot.changes(config.home, folder, name) or {}
    built = {*packages, *(os.path.normpath(f"{project}/build") for project in projects)}
    only_installs = all(is_within(path, built) or LEFT_BY_INSTALLERS.search(path) for path in changed)
    files = [os.path.normpath(f"{project}/{file}") for project in projects for file in PROJECT_FILES]
    return Installs(is_the_work=only_installs or "added" in map(changed.get, files), projects=projects)


def _copied_projects(folder: Path, environment: str) -> list[str]:
    """Return the folders of the workdir that were installed without `--editable`, by the records of PEP 610."""
    found = []
    for path in (folder / environment).glob("lib/*/site-packages/*.dist-info/direct_url.json"):
        with suppress(Refused, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            if path.is_file():
                record = json.loads(workdir.read_unmasked(folder, str(path.relative_to(folder)), MAX_RECORD))
                source = Path(unquote(record["url"]).removeprefix("file://")).relative_to(folder)
                if not record["dir_info"].get("editable"):
                    found.append(str(source))
    return found

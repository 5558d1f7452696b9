"""A `SKILL.md`, read leniently: most real ones break the specification in some small way."""

import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from conway.errors import ConwayError
from conway.util.text import one_line

FILE = "SKILL.md"
MAX_DESCRIPTION = 1024
FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.S | re.M)
VENDORS = ("openclaw", "clawdbot", "nanobot", "hermes")  # keys of `metadata` under which needs are declared
SYSTEMS = {"macos": "darwin", "windows": "win32"}


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    folder: Path
    front: dict[str, Any]

    @property
    def is_advertised(self) -> bool:
        return self.front.get("disable-model-invocation") not in ("true", "True", "TRUE")

    def lacks(self, path: str) -> list[str]:
        """Return what it says that it needs, and that a sandbox with this PATH does not have."""
        metadata = _mapping(self.front.get("metadata"))
        own = next((_mapping(metadata[vendor]) for vendor in VENDORS if vendor in metadata), {})
        needs = _mapping(own.get("requires")) | _mapping(self.front.get("prerequisites"))
        programs = _names(needs.get("bins")) + _names(needs.get("commands"))
        lacking = [f"the program {name}" for name in programs if not shutil.which(name, path=path)]
        if (either := _names(needs.get("anyBins"))) and not any(shutil.which(name, path=path) for name in either):
            lacking.append(f"the program {' or '.join(either)}")
        systems = [SYSTEMS.get(name, name) for name in _names(own.get("os") or self.front.get("platforms"))]
        if systems and sys.platform not in systems:
            lacking.append(f"the system {' or '.join(systems)}")
        variables = (needs.get("env"), needs.get("env_vars"), self.front.get("required_environment_variables"))
        lacking += [f"the variable {name}" for each in variables for name in _names(each)]
        return lacking + [f"another program's setting {name}" for name in _names(needs.get("config"))]


def parse(text: str, folder: Path) -> Skill:
    """Read a skill. Raises ConwayError only if there is no front matter or no description."""
    import yaml

    if not (match := FRONT_MATTER.match(text.removeprefix("\ufeff").replace("\r\n", "\n"))):
        raise ConwayError(f"{folder / FILE}: it must begin with front matter, between two lines of ---")
    try:
        front = yaml.load(match[1], getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except (yaml.YAMLError, ValueError, RecursionError):
        front = None
    if not isinstance(front, dict) or not isinstance(front.get("description"), str):
        lines = re.findall(r"^([\w-]+):[ \t]*(?:[>|][+-]?$)?(.*(?:\n[ \t]+.*)*)", match[1], re.M)
        front = {key: value.strip().strip("\"'") for key, value in lines}
    if not (description := one_line(front.get("description", "").strip(), MAX_DESCRIPTION)):
        raise ConwayError(f"{folder / FILE}: its front matter has no description")
    name = plain_name(front["name"] if isinstance(front.get("name"), str) else "") or plain_name(folder.name)
    return Skill(name or "skill", description, match[2].strip(), folder, front)


def plain_name(text: str) -> str:
    """Return a name that is also safe as a folder's."""
    return re.sub(r"\W+", "-", text.lower())[:64].strip("-")


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _names(value: Any) -> list[str]:
    items = [_mapping(item).get("name", item) for item in (value if isinstance(value, list) else [value])]
    return [one_line(item, 60) for item in items[:20] if item and isinstance(item, str)]

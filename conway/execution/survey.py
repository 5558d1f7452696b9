"""Describe a machine and a workdir, so that the model's first reply can already do the work."""

import os
import platform
import re
import shutil
import sys
from collections import deque
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from conway.errors import Refused
from conway.execution import credentials, files, protect, sandbox, tree, workdir
from conway.execution.command import ShellCommand
from conway.execution.git import start
from conway.settings.load import Config

MAX_LISTED = 120
WHOLE_FILES = 16_000  # bytes: a workdir that holds no more is shown in full
HEAD = 600
MAX_HEADS = 12
MAX_INSTRUCTIONS = 20_000
PROGRAMS = (
    "uv", "node", "npm", "git", "jq", "sqlite3", "rg", "make", "gcc", "go", "cargo", "java", "ruby", "perl", "pandoc",
    "pdftotext", "ffmpeg", "zip",
)  # fmt: skip
# Nobody asked for these to be read, so one that may hold a credential is only listed.
MAY_BE_SECRET = re.compile(r"(^|/)(\.|id_)|secret|credential|password|token|\.(pem|key|p12|pfx|tfvars|tfstate)$", re.I)
GIT_STATE = "git status --short --branch | head -20; git log --oneline -3"


def describe(config: Config, folder: Path, network: bool, marker: str) -> dict[str, Any]:
    setting = [f"System: {_system(sandbox.search_path(config.settings.sandbox.read))}"]
    if problem := sandbox.problem(config.home):
        setting.append(f"Each command needs the owner's approval, because {problem}. read, write and edit do not.")
    else:
        setting.append(sandbox.rules(network, config.settings.sandbox))
    sizes, is_whole = _list(folder)
    names = [name if size is None else f"{name} ({size:,} bytes)" for name, size in sizes.items()]
    listing = "Files: " + (", ".join(names) or "none") + ("" if is_whole else ", and more")
    if not problem and ((folder / ".git").exists() or start.around(config.home, folder)):
        state = ShellCommand(config, GIT_STATE, 3, folder, marker, lambda: False).look()
        listing += f"\nGit:\n{state.output.strip()}"
    texts = {name: size for name, size in sizes.items() if size and not MAY_BE_SECRET.search(name)}
    instructions = head(config, folder, "AGENTS.md", MAX_INSTRUCTIONS) if texts.pop("AGENTS.md", None) else None
    heads = _heads(config, folder, texts)
    linking = [name for name, text in (heads | {"AGENTS.md": instructions or ""}).items() if "://" in text]
    return {
        "setting": setting,
        "folder": str(folder),
        "listing": listing,
        "heads": heads,
        "with_urls": {name: tree.listed_as(folder, folder / name) for name in linking},
        "instructions": instructions,
    }


@cache
def _system(path: str) -> str:
    name = f"Linux {platform.machine()}, GNU tools"
    if sys.platform == "darwin":
        name = "macOS, bash 3.2 and BSD tools (no stat -c, date -d or grep -P; wc pads its output)"
    found = [program for program in PROGRAMS if shutil.which(program, path=path)]
    if shutil.which("python3", path=path):
        found.insert(0, "python3 (for packages, make a venv)")
    return f"{name}. Installed: {', '.join(found)}"


def _list(folder: Path) -> tuple[dict[str, int | None], bool]:
    """Return the sizes of the files nearest the top, with None for other entries, and whether that is all of them."""
    found: dict[str, int | None] = {}
    folders = deque([""])
    while folders:
        below = folders.popleft()
        with suppress(OSError), os.scandir(folder / below) as listing:
            for entry in sorted(listing, key=lambda entry: entry.name):
                name = below + entry.name
                if len(found) >= MAX_LISTED:
                    return found, False
                if entry.is_dir(follow_symlinks=False):
                    found[f"{name}/"] = None
                    if not entry.name.startswith(".") and entry.name not in protect.PACKAGES:
                        folders.append(f"{name}/")
                elif not workdir.is_hidden(entry.name):
                    found[name] = entry.stat().st_size if entry.is_file(follow_symlinks=False) else None
    return found, True


def _heads(config: Config, folder: Path, sizes: dict[str, int]) -> dict[str, str]:
    fits = sum(sizes.values()) <= WHOLE_FILES
    chosen = sizes if fits else dict(list(sizes.items())[:MAX_HEADS])
    limit = WHOLE_FILES if fits else 3 * HEAD
    heads = {name: head(config, folder, name, limit if size <= limit else HEAD) for name, size in chosen.items()}
    return {name: head for name, head in heads.items() if head}


def head(config: Config, folder: Path, name: str, limit: int) -> str | None:
    try:
        with (path := workdir.confine(folder, name)).open("rb") as file:
            data = file.read(4 * limit + config.secrets.longest)
    except (Refused, OSError):
        return None
    text = None if files.media_type(data) else files.decode(data)
    if text is None or "PRIVATE KEY" in text:
        return None
    # Before the cut, which could split a secret.
    text = credentials.mask(config.secrets.mask(text), path)
    return text if len(text) <= limit else f"{text[:limit]}\n[… the file goes on]"

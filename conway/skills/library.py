"""Where skills are kept: finding them, and copying their files."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from conway.errors import ConwayError, Refused
from conway.execution import workdir as workdirs
from conway.settings.home import MAX_FILE_BYTES, Home, read_text
from conway.skills.parse import FILE, Skill, parse
from conway.util import locks

IN_PROJECT = (".agents/skills", ".claude/skills", "skills")
MAX_DEPTH = 4
MAX_BYTES = 50_000_000  # of one skill's files
SKIPPED = (".git", "node_modules", "__pycache__")


@dataclass
class Found:
    skills: dict[str, Skill] = field(default_factory=dict)
    problems: dict[Path, str] = field(default_factory=dict)  # by folder

    def search(self, root: Path, inside: Path | None = None) -> None:
        """Add the skills below a folder, unless their names are taken. No link may lead out of `inside`."""
        for folder in _folders(root, inside, MAX_DEPTH):
            try:
                if inside:
                    text = workdirs.read(inside, str(folder / FILE), MAX_FILE_BYTES).decode(errors="replace")
                else:
                    text = read_text(folder / FILE)
                skill = parse(text, folder)
            except (ConwayError, Refused) as error:
                self.problems[folder] = str(error)
            else:
                self.skills.setdefault(skill.name, skill)


def own_folder(home: Home) -> Path:
    return home.path / "skills"


def find(home: Home, project: Path | None = None) -> Found:
    """Return the skills of the home, of ~/.agents, and of a project. Of two with one name, the first counts.

    The project comes last, since a stranger or the model may have written it.
    """
    found = Found()
    for root, inside in _roots(home, project):
        found.search(root, inside)
    return found


def may_have_any(home: Home, project: Path | None) -> bool:
    return bool(_roots(home, project))


def _roots(home: Home, project: Path | None) -> list[tuple[Path, Path | None]]:
    """Return the folders of skills that exist, each with the project that it is in."""
    roots: list[tuple[str, Path | None]] = [
        (str(own_folder(home)), None),
        (os.path.expanduser("~/.agents/skills"), None),
    ]
    roots += [(f"{project}/{name}", project) for name in IN_PROJECT] if project else []
    return [
        (Path(root), inside)
        for root, inside in roots
        if os.path.isdir(root) and not (inside and workdirs.unfit(home, inside))
    ]


def files(skill: Skill) -> list[Path]:
    """Return a skill's plain files, relative to its folder. Links and hidden files, such as .env, are left out."""
    found = []
    for parent, folders, names in os.walk(skill.folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in SKIPPED]
        paths = [Path(parent, name) for name in names if not name.startswith(".")]
        found += [path for path in paths if path.is_file() and not path.is_symlink()]
    if sum(path.stat().st_size for path in found) > MAX_BYTES:
        raise Refused(f"The files of the skill {skill.name} are over the limit of {MAX_BYTES // 1_000_000} MB")
    return sorted(path.relative_to(skill.folder) for path in found)


def copy(skill: Skill, to: Path) -> None:
    for name in files(skill):
        (to / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(skill.folder / name, to / name)
        (to / name).chmod(0o755 if os.access(skill.folder / name, os.X_OK) else 0o644)


@contextmanager
def replacing(home: Home, folder: Path) -> Iterator[Path]:
    """Yield an empty folder, which takes the place of `folder` once it has been filled."""
    folder.parent.mkdir(exist_ok=True)
    with locks.exclusive(home.run / "skills.lock"), tempfile.TemporaryDirectory(dir=home.run) as temporary:
        (new := Path(temporary, "new")).mkdir()
        yield new
        if os.path.lexists(folder):
            shutil.move(folder, Path(temporary, "old"))
        shutil.move(new, folder)


def set_aside(home: Home, folder: Path) -> Path:
    """Move a skill out of use, and return where it is. It may be the owner's only copy."""
    return Path(shutil.move(folder, home.archive_dir("skill") / folder.name))


def _folders(root: Path, inside: Path | None, depth: int) -> Iterator[Path]:
    if not os.path.isdir(root) or (inside and not root.resolve().is_relative_to(inside)):
        return
    if os.path.lexists(root / FILE):
        yield root
    elif depth and os.access(root, os.R_OK):
        for name in sorted(os.listdir(root)):
            if name not in SKIPPED:
                yield from _folders(root / name, inside, depth - 1)

"""What one command may see and change, whichever system enforces that."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from conway.execution import credentials
from conway.execution.git.private import Private
from conway.execution.protect import View
from conway.execution.snapshot import Copy
from conway.execution.toolchains import Toolchains
from conway.settings.home import Home


@dataclass(frozen=True)
class Layout:
    home: Home
    workdir: Path
    view: View
    toolchains: Toolchains
    scratch: Path  # the task's own folder, with `home` and `tmp` in it
    given: Path  # files for this sandbox alone, which it can only read
    gits: Sequence[Private] = ()
    copy: Copy | None = None  # for a check: what stands in for the workdir
    is_read_only: bool = False  # for a check that gets the workdir itself: it writes to an overlay, or not at all

    @property
    def files(self) -> Path:
        """Return the folder whose files the command really works on."""
        return self.copy.path if self.copy else self.workdir

    @property
    def borrowed(self) -> list[Path]:
        """Return the folders of the workdir, such as installed packages, that a copy shows and does not hold."""
        return [self.workdir / name for name in self.copy.packages] if self.copy else []

    def own(self, path: Path) -> Path:
        """Return where the command's own version of a path of the workdir is."""
        return path if any(map(path.is_relative_to, self.borrowed)) else self.files / path.relative_to(self.workdir)

    def present(self, paths: set[Path]) -> dict[Path, Path]:
        """Map paths of the workdir to the command's own files, leaving out what a copy lacks."""
        pairs = ((path, self.own(path)) for path in sorted(paths))
        return {path: own for path, own in pairs if own.exists() and own.resolve() == own}

    @property
    def skill_files(self) -> list[Path]:
        """Return the folder of the skills' scripts, if there is one. Commands may read no other of Conway's."""
        return [folder] if (folder := self.home.path / "skill-files").is_dir() else []

    @property
    def programs(self) -> set[Path]:
        """Return the parts of the workdir that git on the host runs."""
        paths = {Path(name) for git in self.gits for name in git.agreed.programs}
        return {path for path in paths if self.workdir in path.parents}


@dataclass
class Plan:
    """All that a sandbox is built from. Two that have equal plans are the same."""

    given: Path
    files: dict[str, bytes] = field(default_factory=dict)  # in `given`
    folders: list[Path] = field(default_factory=list)  # empty ones, in `given`
    argv: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    masked: dict[str, tuple[Path, int]] = field(default_factory=dict)  # copies in `given`: of which file, at what ctime
    covered: list[int] = field(default_factory=list)  # the inodes of what it hides

    def give(self, name: str, data: bytes) -> str:
        self.files[name] = data
        return f"{self.given}/{name}"

    def give_masked(self, path: Path) -> str:
        self.masked[name := f"masked-{len(self.masked)}"] = (path, path.stat().st_ctime_ns)
        return f"{self.given}/{name}"

    def write_files(self) -> None:
        for folder in (self.given, *self.folders):
            folder.mkdir(parents=True, exist_ok=True)
        for name, data in self.files.items():
            (self.given / name).write_bytes(data)
        for name, (path, _) in self.masked.items():
            data = path.read_bytes() if os.access(path, os.R_OK) else b""
            (self.given / name).write_bytes(credentials.mask_bytes(data, path))
            (self.given / name).chmod(path.stat().st_mode & 0o777)

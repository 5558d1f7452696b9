"""Where Conway keeps its files."""

import fcntl
import hashlib
import itertools
import os
import re
import shutil
import tempfile
import time
from functools import cached_property
from pathlib import Path

from conway.errors import ConwayError

MAX_FILE_BYTES = 1_000_000
MAX_OWNERS_FILE = 40_000  # characters of the home's AGENTS.md, and of its MEMORY.md


class Home:
    def __init__(self, path: Path | None = None) -> None:
        self.path = (path or Path(os.environ.get("CONWAY_HOME") or "~/.conway")).expanduser().resolve()
        self.toml = self.path / "conway.toml"
        self.env = self.path / ".env"
        self.instructions = self.path / "AGENTS.md"
        self.memory = self.path / "MEMORY.md"
        self.journal = self.path / "journal.db"
        self.work = self.path / "work"
        self.files = self.path / "files"
        self.run = self.path / "run"
        self.wake_pipe = self.run / "wake"  # on which the cluster's worker listens for news
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            if self.path.stat().st_mode & 0o077:
                self.path.chmod(0o700)
            self.run.mkdir(0o700, exist_ok=True)
        except OSError as error:
            raise ConwayError(f"Cannot use {self.path} as Conway's home: {error.strerror}") from None

    @cached_property
    def sockets(self) -> Path:
        """A private folder for unix sockets, whose paths may have only about 100 bytes."""
        if len(bytes(self.run)) <= 80:
            return self.run
        digest = hashlib.sha256(bytes(self.path)).hexdigest()[:16]
        folder = Path(f"/tmp/conway-{digest}")
        folder.mkdir(0o700, exist_ok=True)
        found = folder.lstat()
        if found.st_uid != os.getuid() or found.st_mode & 0o077:
            raise ConwayError(f"{folder} is not private to you. Remove it, or use a shorter CONWAY_HOME.")
        return folder

    def is_work_folder(self, folder: Path | str) -> bool:
        """Return whether a folder is one that Conway made for tasks, and so not the owner's."""
        return str(folder).startswith(f"{self.work}/")

    def wake_worker(self, news: bytes = b"") -> bool:
        """Write a line to the worker, and return whether it was taken."""
        try:
            pipe = os.open(self.wake_pipe, os.O_WRONLY | os.O_NONBLOCK)
            try:
                return bool(os.write(pipe, b"\n" + news + b"\n"))
            finally:
                os.close(pipe)
        except OSError:  # nobody listens, or the pipe is full
            return False

    def archive_dir(self, kind: str) -> Path:
        """Make a new folder for what is set aside."""
        stem = self.path / "kept" / f"{kind}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}"
        folder = next(path for n in itertools.count() if not (path := Path(f"{stem}-{n}" if n else stem)).exists())
        folder.mkdir(parents=True)
        return folder

    def free_workdirs(self, after: int) -> None:
        """Set aside the folders of tasks that the journal does not know, whose numbers will mean other tasks."""
        strays = [path for path in self.work.glob("*") if path.name.isdecimal() and int(path.name) > after]
        if strays:
            folder = self.archive_dir("work")
            for path in strays:
                shutil.move(path, folder)


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """Read a file that the owner wrote, with or without a byte-order mark or Windows line ends."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limit + 1)
    except UnicodeDecodeError:
        raise ConwayError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ConwayError(f"{path}: {error.strerror}") from None
    if len(text) > limit:
        raise ConwayError(f"{path}: longer than the limit of {limit:,} characters")
    if "\0" in text:
        raise ConwayError(f"{path}: not UTF-8 text. Save it as UTF-8.")
    return text


def write_text(path: Path, text: str) -> None:
    """Replace a file whole or not at all, readable only by the owner."""
    path = path.resolve()  # keeps a symlink into a dotfiles repository
    if re.search("[\0\ud800-\udfff]", text):  # `read_text` would refuse the whole file from then on
        raise ConwayError(f"{path} is left as it was, since what was to be written is not UTF-8 text")
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder) / path.name
            draft.touch(0o600)
            with draft.open("w", encoding="utf-8") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
    except OSError as error:
        raise ConwayError(f"Cannot write {path}: {error.strerror}") from None


def flush(path: Path) -> None:
    """Put a file or a folder on the disk itself, which a Mac's fsync does not."""
    handle = os.open(path, os.O_RDONLY)
    try:
        fcntl.fcntl(handle, fcntl.F_FULLFSYNC) if hasattr(fcntl, "F_FULLFSYNC") else os.fdatasync(handle)
    finally:
        os.close(handle)


def file_stamp(path: Path) -> str | None:
    """Return a text that changes whenever the file does, or None if it cannot be found."""
    try:
        found = path.stat()
    except (OSError, ValueError):
        return None
    return f"{found.st_ino} {found.st_ctime_ns} {found.st_mtime_ns} {found.st_size}"


def expand(path: Path | str) -> Path:
    """Expand a leading ~.

    Unlike Path.expanduser it leaves an unknown ~user alone, so that the usual "no such file" names it.
    """
    return Path(os.path.expanduser(path))

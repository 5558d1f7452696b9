"""The settings, jobs, heartbeat and task files in a backup: how they get into the journal, and out again."""

import os
import re
from contextlib import suppress
from pathlib import Path

from conway.errors import ConwayError
from conway.execution import credentials
from conway.journal.db import Journal
from conway.replication import config_sync
from conway.replication.config_sync import FIXED, JOBS, LABEL
from conway.schedule import store
from conway.schedule.file import MAX_CHARACTERS
from conway.settings.home import Home, file_stamp, read_text, write_text
from conway.settings.load import Config

BESIDE = ".restored"
WORKDIR_IN_USERS_HOME = re.compile(r"""^\W*workdir\W*:\W*~""", re.M)
SECRETS_NAME = re.compile(r"(\[secret:\w+\]|\{\{secret:[\w-]+\}\})")


class Packer(config_sync.Packer):
    """Copies the files as they are written, with any key hidden, since no standby has to work from them."""

    _env_stamp: str | None = None

    def pack(self) -> None:
        if (stamp := file_stamp(self._rt.home.env)) != self._env_stamp:  # a newly stored secret must be masked too
            self._stamps, self._env_stamp = {}, stamp
        super().pack()

    def _outgoing(self, name: str) -> str:
        home = self._rt.home
        path = config_sync.source(home, name)
        text = read_text(path, MAX_CHARACTERS)  # refuses settings that are gone, so their last version stays
        may_move = name not in FIXED and (os.path.isabs(name) or not _is_in_home(home, path))
        if name == JOBS:
            self._task_files = config_sync.task_files(text)
        elif may_move and not WORKDIR_IN_USERS_HOME.search(text):
            text = super()._outgoing(name)
        parts = SECRETS_NAME.split(self._rt.mask(text))  # in a URL, a secret's name would pass for a password
        return "".join(credentials.mask(part, with_urls=True) for part in parts)


def write_out(config: Config, journal: Journal, is_anothers: bool) -> list[Path]:
    """Write the files that are missing, and return those that had to go beside their place. None is replaced."""
    home = config.home
    stored = journal.rows("SELECT name, text FROM files WHERE text NOT NULL")
    texts = {name: config_sync.unmask(config.secrets, text) for name, text in stored}
    jobs = store.file_text(journal)  # which is never older than the journal's copy of the file
    files, moved = _missing_task_files(home, jobs, texts)
    texts[JOBS] = config_sync.repoint(jobs, moved)
    for name in FIXED:
        is_needed = is_anothers or not os.path.exists(home.path / name) or (name == JOBS and moved)
        if texts.get(name) and is_needed:
            files[home.path / name] = texts[name]
    return [written for path, text in files.items() if (written := _write(path, text)) != path]


def _missing_task_files(home: Home, jobs: str, texts: dict[str, str]) -> tuple[dict[Path, str], dict[str, str]]:
    """Return the texts to write by their paths, and the new paths of the files that were outside the home.

    Those come inside, since their old folder may be a repository that is still to be cloned.
    """
    travelled = {config_sync.guest(home, name).name: text for name, text in texts.items()}
    files, moved = {}, {}
    for name in config_sync.task_files(jobs):
        path = config_sync.source(home, name)
        if (text := texts.get(name) or travelled.get(path.name)) and not os.path.exists(path):
            if not _is_in_home(home, path):
                path = home.path / "restored" / config_sync.guest(home, name).stem / path.name
                moved[name] = str(path)
            files[path] = text
    return files, moved


def _write(path: Path, text: str) -> Path:
    """Write a file, or beside it if its place is taken or it lacks a secret. Return where the text now is."""
    with suppress(ConwayError):
        if read_text(path, MAX_CHARACTERS) == text:
            return path
    if os.path.lexists(path) or (LABEL.search(text) and path.suffix != BESIDE):
        return _write(path.with_name(path.name + BESIDE), text)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, text)
    return path


def _is_in_home(home: Home, path: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(home.path.resolve())

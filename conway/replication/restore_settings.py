"""Give a restored home its settings, jobs, heartbeat and task files back. None that is already there is replaced."""

import os
from pathlib import Path

from conway.journal.db import Journal
from conway.replication.failover import config_sync
from conway.replication.failover.config_sync import FIXED, JOBS, LABEL, SETTINGS
from conway.schedule import store
from conway.settings.home import Home, write_text
from conway.settings.load import Config


def write_out(config: Config, journal: Journal, is_anothers: bool) -> list[Path]:
    """Write the files that are missing, and return those that had to go beside their place.

    That happens to another machine's file whose place is taken, and to settings that lack a password.
    """
    home, beside = config.home, []
    stored = journal.rows("SELECT name, text FROM files WHERE text NOT NULL")
    texts = {name: config_sync.unmask(config.secrets, text) for name, text in stored}
    jobs = store.file_text(journal)  # which is never older than the journal's copy of the file
    texts[JOBS] = config_sync.repoint(jobs, _write_task_files(home, jobs, texts))
    for name in FIXED:
        path, text = home.path / name, texts.get(name)
        is_taken = os.path.lexists(path)
        if not text or (is_taken and not is_anothers) or (path.is_file() and path.read_bytes() == text.encode()):
            continue
        if is_taken or (name == SETTINGS and LABEL.search(text)):
            beside.append(path := path.with_name(f"{name}.restored"))
        write_text(path, text)
    return beside


def _write_task_files(home: Home, jobs: str, texts: dict[str, str]) -> dict[str, str]:
    """Write the jobs' missing task files, and return the new paths of those that were outside the home.

    They come inside, since their old folder may be a repository that is still to be cloned.
    """
    moved = {}
    for name in config_sync.task_files(jobs):
        path = config_sync.source(home, name)
        if name not in texts or path.exists():
            continue
        if not path.resolve().is_relative_to(home.path.resolve()):
            path = home.path / "restored" / config_sync.guest(home, name).stem / path.name
            moved[name] = str(path)
        if not os.path.lexists(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_text(path, texts[name])
    return moved

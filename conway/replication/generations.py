"""Who may write to a backup. Each restore begins a new generation, in a folder of its own.

So a machine that was replaced can never write over its successor's backup, and can see that it has one.
"""

import hashlib
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from conway.errors import ConwayError
from conway.journal.db import Journal
from conway.replication import litestream, remote
from conway.replication.litestream import Replica
from conway.settings.home import write_text
from conway.settings.load import Config

RESTORED = "backup:restored"
GAP = 3  # so many old generations in a row may have been deleted
KEPT_FOR = 7 * 86400


class Taken(ConwayError):
    """The backup is another journal's."""


class Replaced(Taken):
    """Another machine has restored this journal's backup, and gone on from there."""


def replica(config: Config, url: str, generation: int, retention: str = "168h") -> Replica:
    if generation > 1:
        parts = urlsplit(url)
        url = f"{url.partition('?')[0].rstrip('/')}/generation-{generation}" + (f"?{parts.query}" * bool(parts.query))
    return Replica(url, config.settings.failover.backup_key, config.settings.failover.backup_host_key, retention)


def existing(config: Config, url: str, after: int = 0) -> list[int]:
    """List the generations that hold data, oldest first."""
    found, number = [after], after + 1
    while number <= found[-1] + GAP + 1:
        if litestream.holds_data(config, replica(config, url, number)):
            found.append(number)
        number += 1
    return found[1:]


def note_restore(journal: Journal, url: str, newest: int) -> None:
    journal.put(_key(url), newest)
    journal.put(RESTORED, True)


def claim(config: Config, journal: Journal, url: str) -> int:
    """Return the generation that this journal writes to. Raises Taken."""
    mine: int = journal.get(_key(url)) or int(_name(url) in journal.get("backups", []))  # as version 0.1 noted it
    is_restored = journal.get(RESTORED)
    if not mine and existing(config, url):
        raise Taken("backup_url holds the backup of another journal. Run `conway restore`, or choose another place.")
    if mine and litestream.holds_data(config, replica(config, url, mine + 1)):
        raise Replaced(
            "Another machine has restored this backup and taken over the work, so this one has paused. "
            "Keep it off, or run `conway restore` here to take the work back."
        )
    if is_restored or not mine:
        with journal.write(durable=True):
            journal.put(_key(url), mine := mine + 1)
            journal.delete(RESTORED)
    if written_here(config, url) != mine:
        write_text(_marker(config, url), str(mine))
    return mine


def expire(config: Config, journal: Journal, url: str) -> None:
    """Empty the generations that ended over a week ago. Call it once the current one has passed its check.

    Each keeps a blank snapshot of a few bytes, which still shows a replaced machine that it has a successor.
    """
    for number in range(1, journal.get(_key(url), 0)):
        key, old = f"{_key(url)}:ended:{number}", replica(config, url, number)
        if (ended := journal.get(key)) is None:
            journal.put(key, time.time())
        elif ended and time.time() - ended > KEPT_FOR:
            litestream.upload_copy(config, old, blank=True)
            if files := litestream.superseded(config, old):
                remote.delete(config.home, old, files)
            journal.put(key, 0)


def drop_uploads(config: Config, current: Replica) -> None:
    """Delete the whole copies that `upload_copy` leaves beside its snapshots, since Litestream never would."""
    if files := [file for file in litestream.superseded(config, current) if file[0] == 0]:
        remote.delete(config.home, current, files)


def written_here(config: Config, url: str) -> int:
    """Return the generation that this machine last wrote to. A file holds that, since the journal may be lost."""
    with suppress(OSError, ValueError):
        return int(_marker(config, url).read_text())
    return 0


def _marker(config: Config, url: str) -> Path:
    return config.home.run / f"backup-{_name(url)}"


def _key(url: str) -> str:
    return f"backup:{_name(url)}"


def _name(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()[:16]  # the URL may hold a password

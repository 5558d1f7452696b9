"""The way back from a backup."""

import time
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from conway.errors import ConwayError
from conway.journal import tasks
from conway.replication import backup_settings, carry, config_sync, generations, lag, litestream, replace
from conway.replication.failover.state import role
from conway.replication.litestream import Replica
from conway.replication.settings import replica_url
from conway.settings.load import Config, load
from conway.settings.strict import seconds
from conway.supervisor.processes import end_leftovers
from conway.util import locks


@dataclass(frozen=True)
class Restored:
    tasks: int
    waiting: int
    kept: Path | None
    kept_files: Path | None
    beside: list[Path]


def moment(config: Config, text: str) -> str:
    """A time in the owner's zone, or so long ago, as Litestream wants it."""
    try:
        if text.strip()[-1:] in tuple("smhdw") or text.endswith("ago"):
            found = datetime.fromtimestamp(time.time() - float(seconds(text.removesuffix("ago").strip())), UTC)
        else:
            found = datetime.fromisoformat(text.strip())
        found = found if found.tzinfo else found.replace(tzinfo=config.settings.zone)
        return found.astimezone(UTC).isoformat().replace("+00:00", "Z")
    except (ValueError, OverflowError, OSError):
        raise ConwayError(f"--at: {text!r} is neither a time such as 2027-03-01T14:30 nor an age such as 2h") from None


def restore(config: Config, source: str | None, at: str | None, last_good: bool = False) -> Restored:
    home = config.home
    try:
        url = replica_url(source) if source else config.settings.failover.backup_url
    except ValueError as error:
        raise ConwayError(f"--from: {error}") from None
    if role(home):
        raise ConwayError(
            "This node is one of a pair, which restores itself. To go back, `conway standby detach` first."
        )
    if url is None:
        raise ConwayError("There is no backup to restore: give --from, or set backup_url under [failover]")
    if at is not None and last_good:
        raise ConwayError("Give either --at or --last-good")
    when = moment(config, at) if at is not None else None
    if any(map(locks.is_held, home.run.glob("runner-*.lock"))) or not locks.acquire(locks.cluster_lock(home)):
        raise ConwayError("Conway is running. Stop it first, with `conway down`.")
    end_leftovers(home)
    incoming, numbers = home.run / "incoming.db", generations.existing(config, url) or [1]
    replicas = [generations.replica(config, url, number) for number in reversed(numbers)]
    if when:
        _fetch_moment(config, replicas, incoming, when)
    else:
        _fetch_latest(config, replicas, incoming, last_good)
    # If this is cut short, no worker may find the restored work still runnable. So it is marked beforehand.
    with closing(replace.draft(home, incoming, config.secrets.mask)) as journal:
        tasks.adopt_home(journal)
        generations.note_restore(journal, url, numbers[-1])
        is_anothers = generations.written_here(config, url) < numbers[-1]  # so the files here did not go on from it
        kept_files = carry.unpack(home, journal, partial(config_sync.unmask, config.secrets), None, is_anothers)
        beside = backup_settings.write_out(config, journal, is_anothers)
        with suppress(ConwayError):  # the settings that came back may name the jobs' time zone
            config = load(home)
        waiting = lag.hold(journal, config.settings.zone)
        count, last = journal.value("SELECT count(*) FROM tasks"), replace.last_task(journal)
    litestream.forget(home)
    kept = replace.install(home, incoming, "restore")
    home.free_workdirs(last)
    return Restored(count, waiting, kept, kept_files, beside)


def _fetch_moment(config: Config, replicas: list[Replica], target: Path, when: str) -> None:
    """Restore from the newest generation that had begun by then."""
    instant = datetime.fromisoformat(when)
    begun = (each for each in replicas if any(at <= instant for at in litestream.states(config, each).values()))
    litestream.restore(config, next(begun, replicas[-1]), target, when)


def _fetch_latest(config: Config, replicas: list[Replica], target: Path, last_good: bool) -> None:
    try:
        return litestream.restore(config, replicas[0], target)
    except ConwayError as error:
        found = next((at for each in replicas if (at := _fetch_last_good(config, each, target))), None)
        if found and last_good:
            return None
        replace.discard(target)
        if found is None:
            raise
        raise ConwayError(
            f"The latest state cannot be restored. {str(error).rstrip('.')}. The last good one is from "
            f"{found.astimezone(config.settings.zone):%Y-%m-%d %H:%M:%S}: `conway restore --last-good` takes it."
        ) from None


def _fetch_last_good(config: Config, replica: Replica, target: Path) -> datetime | None:
    """Restore the last state before the damage, by halving, and return its time."""
    states, found = sorted(litestream.states(config, replica).items()), None
    low, high = 0, len(states)
    trial = target.with_name("trial.db")
    while low < high:
        txid, at = states[middle := (low + high) // 2]
        high, before = middle, high
        with suppress(ConwayError):
            litestream.restore(config, replica, trial, txid=txid)
            replace.vet(trial)  # an expired generation holds blanks
            replace.discard(target)
            trial.replace(target)
            found, low, high = at, middle + 1, before
        replace.discard(trial)
    return found

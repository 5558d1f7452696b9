"""A backup outlives a machine that comes back, a damaged journal and a large folder. With the real Litestream."""

import getpass
import os
import time
from contextlib import closing

import pytest

from conway.context import Runtime
from conway.errors import ConwayError
from conway.journal import health, tasks
from conway.replication import backup, carry, generations, litestream
from conway.replication.drill.nodes import LocalPair
from conway.settings.home import Home
from tests.support import s3
from tests.support.harness import Conway, until
from tests.support.in_process import work
from tests.support.journals import goals, task, zero_a_page
from tests.support.requirements import require_program


def back_up(rt):
    """Run the backup until it has written and checked all, or has given way. Returns its problem."""
    health.remove(rt.journal, "backup")
    rt.journal.delete(backup.CHECKED)
    running = backup.Backup(rt)
    try:
        until(lambda: running.tend() or problems(rt).get("backup") or rt.journal.get(backup.CHECKED))
    finally:
        running.stop()
    return problems(rt)["backup"]


def problems(rt):
    return {part.part: part.problem for part in health.parts(rt.journal)}


@pytest.fixture
def place(request, conway, tmp_path):
    """The settings of a backup on a real server."""
    if request.param == "s3":
        conway.env |= s3.KEYS
        yield f'[failover]\nbackup_url = "{request.getfixturevalue("bucket").url("generations")}"'
        return
    require_program("sshd")
    with closing(LocalPair(tmp_path / "ssh", "")) as pair:
        port, keys = pair.listen(), pair.sshd.user
        (keys / "keys").write_text((keys / "owner.pub").read_text())
        yield (
            f'[failover]\nbackup_url = "sftp://{getpass.getuser()}@127.0.0.1:{port}{tmp_path}/my%20backup"\n'
            f'backup_key = "{keys}/owner"\nbackup_host_key = "{(keys / "ecdsa.pub").read_text().strip()}"'
        )


@pytest.mark.parametrize("place", ["s3", "sftp"], indirect=True)
def test_a_replaced_machine_that_boots_pauses_and_its_generation_expires(
    conway, open_runtime, tmp_path, place, monkeypatch
):
    conway.configure(place)
    old = open_runtime()
    task(old)
    (conway.home / "MEMORY.md").write_text("Tea")
    assert back_up(old) is None
    with closing(Conway(tmp_path / "new")) as new:
        new.env |= s3.KEYS
        new.configure(place)
        new("restore")
        assert (new.home / "MEMORY.md").read_text() == "Tea"
        successor = Runtime(Home(new.home), guard_writes=False)
        task(successor)
        successor.journal.delete(backup.CHECKED)
        hourly = backup.Snapshots(successor)  # as with a standby
        try:
            until(lambda: successor.journal.get(backup.CHECKED))
        finally:
            hourly.stop()
        assert not any(problems(successor).values())
        first = generations.replica(old.config, url := old.settings.failover.backup_url, 1)
        kept = litestream.states(old.config, first)
        generations.expire(successor.config, successor.journal, url)
        assert litestream.states(old.config, first) == kept
        monkeypatch.setattr(generations, "KEPT_FOR", 0)
        generations.expire(successor.config, successor.journal, url)
        (blank,) = litestream.states(old.config, first)
        assert blank not in kept
        successor.journal.close()
        assert "Another machine has restored" in back_up(old) and "paused" in old.held()
        assert new.json("restore")["tasks"] == 2


def test_a_damaged_journal_is_not_backed_up_and_a_damaged_backup_offers_its_last_good_state(
    conway, open_runtime, tmp_path
):
    conway.configure(f'[failover]\nbackup_url = "{tmp_path}/backup"\nfolder_mb = 0.001')
    rt = open_runtime()
    replica = generations.replica(rt.config, rt.settings.failover.backup_url, 1)
    routine = task(rt, steps=["cat large"])
    (conway.home / "work/1").mkdir(parents=True, exist_ok=True)
    (conway.home / "work/1/large").write_text("x" * 2000)
    carry.sweep(rt)
    litestream.upload_copy(rt.config, replica)
    task(rt)
    litestream.upload_copy(rt.config, replica)
    rt.journal.close()
    zero_a_page(rt.home.journal, "marks")
    with pytest.raises(ConwayError, match="damaged"):
        litestream.upload_copy(rt.config, replica)
    for newest in (tmp_path / "backup").glob("ltx/*/*-0000000000000002.ltx"):
        newest.write_bytes(newest.read_bytes()[:2000])
    (conway.home / "work/1/large").unlink()
    (conway.home / "work/1").rmdir()
    assert "conway restore --last-good" in conway.refuses("restore")
    conway("restore", "--last-good")
    assert goals(rt.home.journal) == ["Do it"]
    conway("approve", routine.id)
    work(rt := open_runtime())
    assert "Waiting for its folder" in tasks.get(rt.journal, routine.id).reason


def test_hourly_copies_leave_only_their_snapshots(conway, open_runtime, tmp_path):
    rt = open_runtime()
    replica = litestream.Replica((tmp_path / "backup").as_uri())
    for _ in range(3):
        task(rt)
        litestream.upload_copy(rt.config, replica)
    generations.drop_uploads(rt.config, replica)
    assert [len(list(tmp_path.glob(f"backup/ltx/{level}/*"))) for level in (0, 9)] == [1, 3]
    task(rt)
    litestream.upload_copy(rt.config, replica)
    litestream.restore(rt.config, replica, tmp_path / "restored.db")
    assert len(goals(tmp_path / "restored.db")) == 4


@pytest.mark.parametrize(("checked_days_ago", "snapshots"), [(3, 2), (1, 1)])
def test_an_hourly_copy_does_not_push_out_the_last_one_that_was_checked(
    conway, open_runtime, tmp_path, monkeypatch, checked_days_ago, snapshots
):
    conway.configure(f'[failover]\nbackup_url = "{tmp_path}/backup"')
    monkeypatch.setattr(backup.Snapshots, "_is_its_turn", lambda self: False)
    rt, now = open_runtime(), time.time()
    (hourly := backup.Snapshots(rt)).stop()
    hourly._write(url := rt.settings.failover.backup_url)
    for path in tmp_path.glob("backup/ltx/*/*"):
        os.utime(path, (now - 3 * 86400,) * 2)
    rt.journal.put(backup.CHECKED, now - checked_days_ago * 86400)
    hourly._write(url)
    assert len(list(tmp_path.glob("backup/ltx/9/*"))) == snapshots

"""The backup with no standby, and `conway restore`, with the real Litestream."""

import json
import shutil
import time
from contextlib import closing
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from conway.errors import ConwayError
from conway.replication import litestream, restore
from conway.schedule.file import Job
from tests.support.harness import Conway, until
from tests.support.in_process import job, write_jobs
from tests.support.journals import goals


def test_a_lost_machine_comes_back_from_its_backup_and_repeats_nothing(conway, open_runtime, tmp_path):
    del conway.env["ANTHROPIC_API_KEY"]
    settings = f'timezone = "Asia/Tokyo"\nconcurrency = 1\n[failover]\nbackup_url = "{tmp_path}/my $backup #1"'
    conway.configure(settings)
    home, effects = open_runtime().home, tmp_path / "effects"
    write_jobs(conway, digest := job(cron="0 8 29 2 *"))
    conway.up()
    conway.add("first", "--step", "true")
    until(lambda: conway.state(1) == "done" and conway.sql("SELECT 1 FROM health WHERE part = 'backup'"))
    litestream.sync(home, 30)
    time.sleep(1.1)
    between = datetime.now(ZoneInfo("Asia/Tokyo")).replace(tzinfo=None).isoformat()
    time.sleep(1.1)
    conway.add("second", "--step", f"echo x >> {effects}; sleep 600", "--step", f"echo y >> {effects}")
    conway.add("third", "--step", f"echo z >> {effects}")
    until(effects.exists)
    assert "Stop it first" in conway.refuses("restore")
    litestream.sync(home, 30)
    conway.close()

    with closing(Conway(tmp_path / "new")) as new:
        new.configure(settings)
        new.up()  # too early: its empty journal must not become the latest backup
        until(lambda: "another journal" in new.log.read_text())
        new("down")
        done = new.json("restore")
        assert (done["tasks"], done["waiting"], goals(done["kept"])) == (3, 2, [])
        assert [Job(**each) for each in json.loads((new.home / "CRON.json").read_text())["jobs"]] == [Job(**digest)]
        assert new.wait(2, code=3)["steps"][0]["state"] == "unknown"
        assert new.sql("SELECT needs, workdir FROM tasks WHERE id = 3") == [("approval", str(new.home / "work/3"))]
        new("resolve", 2, "--happened")
        new("approve", 3)
        new.up()
        until(lambda: new.state(2) == new.state(3) == "done")
        assert sorted(effects.read_text().split()) == ["x", "y", "z"]
        until(lambda: (new.home / "run/litestream.sock").exists() or (new.home / "run/litestream.pid").exists())
        new.add("fourth", "--step", "true")
        new("down")

        (new.home / "journal.db-wal").unlink(missing_ok=True)
        (new.home / "journal.db").write_text("ruined" * 1000)
        with open(new.json("restore")["kept"]) as kept:
            assert kept.read().startswith("ruined")
        assert goals(new.home / "journal.db") == ["first", "second", "third", "fourth"]
        done = new.json("restore", "--at", between)
        assert goals(new.home / "journal.db") == ["first"] and len(goals(done["kept"])) == 4
        assert not (new.home / "work/2").exists()  # the next task 2 is another task


def test_a_new_machine_gets_the_settings_heartbeat_and_task_files_and_keeps_its_own(conway, tmp_path):
    del conway.env["ANTHROPIC_API_KEY"]
    conway.configure(f'timezone = "Asia/Tokyo"\n[failover]\nbackup_url = "{(url := tmp_path / "backup")}"')
    files = {"inside": conway.home / "chores/inside.md", "outside": tmp_path / "repository/outside.md"}
    for name, path in files.items():
        path.parent.mkdir()
        path.write_text(f"---\nsteps: [echo {name}]\n---\nSay {name}")
    paths = {"inside": "chores/inside.md", "outside": str(files["outside"])}
    yearly = job(cron="0 8 29 2 *")
    write_jobs(conway, *(yearly | {"id": n, "payload": {"kind": "task_file", "path": p}} for n, p in paths.items()))
    conway.up()
    conway.add("first", "--step", "true")
    until(lambda: conway.sql("SELECT 1 FROM jobs") and conway.sql("SELECT 1 FROM health WHERE part = 'backup'"))
    (conway.home / "HEARTBEAT.md").write_text("# Old")
    conway("pause")
    conway.sql("UPDATE jobs SET next_at = 1")  # they are due, so the restore sets them anew
    conway("down")
    shutil.rmtree(files["outside"].parent)

    with closing(Conway(tmp_path / "new")) as new:
        (new.home / "conway.toml").unlink(missing_ok=True)
        new.home.mkdir(exist_ok=True)
        (new.home / "HEARTBEAT.md").write_text("# New")
        assert "HEARTBEAT.md.restored" in new("restore", "--from", url).stderr
        assert [(new.home / name).read_text() for name in ("HEARTBEAT.md", "HEARTBEAT.md.restored")] == [
            "# New",
            "# Old",
        ]
        next_runs = [
            datetime.fromtimestamp(at, ZoneInfo("Asia/Tokyo")) for (at,) in new.sql("SELECT next_at FROM jobs")
        ]
        assert [at.hour for at in next_runs] == [8, 8]
        assert (new.home / "conway.toml").read_text() == (conway.home / "conway.toml").read_text()
        new("resume")
        for name in files:
            new("cron", "run", name)
        assert goals(new.home / "journal.db") == ["first", "Say inside", "Say outside"]
        assert (new.home / "chores/inside.md").exists() and not files["outside"].parent.exists()


def test_a_restore_that_cannot_be_made_changes_nothing(conway, tmp_path):
    conway.add("mine")
    assert "no backup to restore" in conway.refuses("restore")
    assert "Litestream:" in conway.refuses("restore", "--from", tmp_path / "nothing")
    assert "--from" in conway.refuses("restore", "--from", "backups")
    assert goals(conway.home / "journal.db") == ["mine"] and not (conway.home / "kept").exists()


def test_times_to_restore_to(conway, open_runtime):
    conway.configure('timezone = "Europe/Berlin"')
    config = open_runtime().config
    for text in ("2027-07-01T14:30", " 2027-07-01 14:30:00", "2027-07-01T12:30Z", "2027-07-01T08:30-04:00"):
        assert restore.moment(config, text) == "2027-07-01T12:30:00Z"
    for text in ("2h", "1h 60m ago"):
        assert abs(time.time() - 7200 - datetime.fromisoformat(restore.moment(config, text)).timestamp()) < 60
    for text in ("", "yesterday", "14:30", "9" * 30 + "d"):
        with pytest.raises(ConwayError, match="--at"):
            restore.moment(config, text)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ('lease = "20s"', "a fifth longer"),
        ('backup_url = "sftp://me@example.com/backup"', "backup_host_key"),
        ('backup_url = "file://backup"', "full path"),
        ('litestream = "{old}"', "needs 0.5.17"),
        ('litestream = "{old}-not"', "not installed"),
    ],
)
def test_unsafe_settings_are_refused(conway, open_runtime, settings, said):
    (old := conway.folder / "litestream").write_text("#!/bin/sh\necho v0.5.9\n")
    old.chmod(0o755)
    conway.configure("[failover]\n" + settings.format(old=old))
    with pytest.raises(ConwayError, match=said):
        litestream.program(open_runtime().config)

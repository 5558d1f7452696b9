"""What a backup holds of the owner's own files, and what a restore makes of that."""

import json

import pytest

from conway.replication import backup_settings, config_sync
from conway.schedule import store
from conway.settings.home import Home
from conway.settings.load import load
from tests.support.in_process import job, write_jobs

TASK = "---\nworkdir: {}\nsteps: [echo hi]\n---\nSay hi"


@pytest.fixture
def rt(open_runtime):
    return open_runtime()


@pytest.fixture
def pack(rt):
    packer = backup_settings.Packer(rt, "primary")
    return lambda: store.sync(rt) or packer.pack()


@pytest.fixture
def new(tmp_path):
    (tmp_path / "new").mkdir()
    return Home(tmp_path / "new")


def schedule(conway, path, workdir="~"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(TASK.format(workdir))
    write_jobs(conway, job() | {"payload": {"kind": "task_file", "path": str(path)}})


def task_text(jobs):
    (path,) = config_sync.task_files(jobs.read_text())
    with open(path) as file:
        return file.read()


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("# old key: {}", "sk-ant-api03-oldoldold0123456789"),
        ('[commands.deploy]\nrun = "deploy --token {}"', "ghp_" + "a1" * 18),
        ("# was postgres://me:{}@db", "short"),
    ],
)
def test_a_key_in_the_settings_stays_out_and_their_copy_is_not_put_in_place(rt, pack, new, line, key):
    rt.home.toml.write_text(line.format(key))
    pack()
    assert rt.journal.value("SELECT text FROM files") == line.format("[secret:hidden]")
    assert backup_settings.write_out(load(new), rt.journal, True) == [new.path / "conway.toml.restored"]
    assert not new.toml.exists()


def test_a_secret_that_is_stored_later_is_masked_and_comes_back_from_the_new_machines_keys(rt, pack, new):
    (rt.home.path / "HEARTBEAT.md").write_text("Log in with opensesame")
    pack()
    for home in (rt.home, new):
        home.env.write_text("NAS_PASSWORD=opensesame")
    pack()
    assert rt.journal.value("SELECT text FROM files WHERE name = 'HEARTBEAT.md'") == "Log in with [secret:NAS_PASSWORD]"
    assert not backup_settings.write_out(load(new), rt.journal, True)
    assert (new.path / "HEARTBEAT.md").read_text() == "Log in with opensesame"


def test_settings_that_are_deleted_come_back_as_they_were(rt, pack):
    rt.home.toml.write_text(written := 'broker_url = "redis://localhost:1"  # mine\n')
    pack()
    rt.home.toml.unlink()
    pack()
    assert not backup_settings.write_out(load(rt.home), rt.journal, False)
    assert rt.home.toml.read_text() == written


@pytest.mark.parametrize("workdir", ["~", ".."])
def test_a_task_file_that_moves_keeps_the_meaning_of_its_workdir(conway, rt, pack, tmp_path, workdir):
    schedule(conway, path := tmp_path / "site/chores/hi.md", workdir)
    pack()
    path.unlink()
    (jobs,) = backup_settings.write_out(load(rt.home), rt.journal, False)
    assert task_text(jobs) == TASK.format("~" if workdir == "~" else json.dumps(f"{path.parent}/.."))


def test_a_task_file_that_came_from_the_other_node_comes_back(conway, rt, pack, new):
    schedule(conway, path := conway.home / "hi.md")
    pack()
    path.unlink()
    config_sync.unpack(rt, "primary", everything=True)
    pack()
    config_sync.guest(rt.home, str(path)).unlink()
    backup_settings.write_out(load(new), rt.journal, True)
    assert task_text(new.path / "CRON.json") == TASK.format("~")
    assert not list(new.path.glob("*.restored"))


def test_an_edit_to_a_task_file_that_came_from_the_other_node_is_backed_up(conway, rt, pack, new):
    schedule(conway, path := conway.home / "hi.md")
    pack()
    config_sync.unpack(rt, "primary", everything=True)
    (guest := config_sync.guest(rt.home, str(path))).write_text("Edited")
    pack()
    guest.unlink()
    backup_settings.write_out(load(new), rt.journal, True)
    assert task_text(new.path / "CRON.json") == "Edited"


@pytest.mark.parametrize(
    "line",
    [
        "[commands.dump]\nrun = 'PGPASSWORD=opensesame pg_dump'",
        "[commands.dump]\nrun = 'pg_dump postgres://other:opensesame@db'",
        "# https://me:{{secret:nas}}@nas",
        "[failover]\nbackup_url = 'sftp://me@host/conway'\nbackup_host_key = 'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5'",
    ],
)
def test_with_the_same_keys_the_settings_come_back_as_written(rt, pack, new, line):
    for home in (rt.home, new):
        home.env.write_text("DATABASE_URL=postgres://me:opensesame@db/shop")
    rt.home.toml.write_text(line)
    pack()
    assert "opensesame" not in rt.journal.value("SELECT text FROM files")
    assert not backup_settings.write_out(load(new), rt.journal, True) and new.toml.read_text() == line


def test_links_that_lead_nowhere_lose_nothing_and_nor_does_a_second_restore(conway, rt, pack, tmp_path):
    schedule(conway, conway.home / "chores/hi.md")
    pack()
    for name in ("chores", "CRON.json"):
        (conway.home / name).rename(tmp_path / name)
        (conway.home / name).symlink_to(tmp_path / "dotfiles" / name)
    (first,) = backup_settings.write_out(load(rt.home), rt.journal, False)
    first.write_text("The owner's edit")
    (second,) = backup_settings.write_out(load(rt.home), rt.journal, False)
    assert task_text(second) == TASK.format("~") and first.read_text() == "The owner's edit"

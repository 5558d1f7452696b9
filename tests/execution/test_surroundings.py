"""What a command finds around it in the sandbox, and the limits that it runs under."""

import subprocess
from pathlib import Path

import psutil
import pytest

from conway.execution import limits, protect, seatbelt, toolchains
from conway.execution.git import start
from conway.execution.layout import Layout
from conway.settings.home import Home
from conway.setup import findings
from tests.support.sandboxed import on_host


def test_home_and_tmp_last_for_the_task_and_no_longer(box):
    box("echo 1 > ~/a; echo 2 > $TMPDIR/b")
    assert box("cat ~/a $TMPDIR/b") == "1\n2\n"
    box("test ! -e ~/a && test ! -e $TMPDIR/b", task="two")


def test_a_link_left_in_tmp_does_not_lead_a_later_mount_astray(conway, box):
    (other := conway.folder / "other").mkdir()
    box(f"mv {conway.folder.parents[-3]} /tmp/moved; ln -s {other} {conway.folder.parents[-3]}; touch a", code=...)
    assert box("ls") == "a\n" and not any(other.iterdir())


def test_a_server_of_the_commands_own_answers_at_localhost(box):
    script = "import socket; s = socket.create_server(('localhost', 0)); socket.create_connection(s.getsockname())"
    box(f'python3 -c "{script}"')


def test_a_very_long_command_runs(box):
    assert box(f"printf %s {'é' * 99_000} | wc -c").strip() == "198000"


def test_toolchains_under_the_home_run_and_their_credentials_stay_outside(conway, box):
    for name in (".cargo/bin/mine", ".cargo/credentials.toml", ".nvm/versions/node/v1/etc/npmrc", "other/python"):
        (path := conway.user / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("echo ran")
        path.chmod(0o700)
    assert box(f"mine; cat {conway.user}/.cargo/cred* {conway.user}/.nvm/*/*/*/etc/npmrc 2>&-", code=1) == "ran\n"
    (conway.work / ".venv/bin").mkdir(parents=True)
    (conway.work / ".venv/bin/python").symlink_to(conway.user / "other/python")
    assert "sandbox.read" in box(".venv/bin/python", code=127)


@pytest.mark.parametrize(
    ("setting", "text"),
    [
        ("memory_mb = 60", "python3 -c 'import time; x = b\"x\" * 10**8; time.sleep(50)'"),
        ("processes = 20", "for n in $(seq 30); do sleep 50 & done; wait"),
        ("disk_mb = 5", "while :; do head -c 10000000 /dev/zero >> ~/big; sleep 0.2; done"),
    ],
)
def test_a_command_that_passes_a_limit_fails_alone_and_is_told_which(conway, box, setting, text):
    conway.configure(f"[sandbox]\n{setting}")
    assert f"the limit sandbox.{setting.split()[0]}" in box(text, code=None)
    box("rm -f ~/big")


def test_doctor_tries_ordinary_programs_inside(conway, box, monkeypatch):
    assert findings.sandboxed(Home(conway.home)).state == "ok"
    monkeypatch.setattr(findings, "SANDBOX_TRIALS", {"git": "no-such-git"})
    assert "git ([stderr] bash" in findings.sandboxed(Home(conway.home)).detail


def test_the_mac_profile_denies_by_default_and_keeps_paths_as_text(tmp_path):
    home, workdir = Home(tmp_path / "home"), Path('/work/a") (allow default) ("')
    view = protect.View({workdir / "app/.env"}, {workdir / ".npmrc"}, set(), {workdir / ".git"})
    layout = Layout(home, workdir, view, toolchains.find([]), Path("/scratch"), Path("/given"))
    rules = seatbelt.profile(layout, 1234).splitlines()
    assert rules[1] == "(deny default)" and not any(rule.count('"') % 2 for rule in rules if "\\" not in rule)
    assert [rule for rule in rules if "outbound" in rule] == ['(allow network-outbound (remote ip "localhost:1234"))']
    assert rules[-1].startswith(r'(deny file-read* file-write* (subpath "/work/a\") (allow default) (\"/.git")')
    assert ".npmrc" in rules[-1] and '/app")' in rules[-2]


def test_the_macs_wrappers_lead_git_to_the_private_copy_and_mktemp_to_tmpdir(conway, box, monkeypatch):
    """They are plain scripts, so they run here with no sandbox."""
    monkeypatch.setattr("sys.platform", "darwin")
    home, work, given = Home(conway.home), conway.work, conway.folder
    on_host(work, "git init -q; git commit -qm First --allow-empty; mkdir sub")
    gits = start.copies(home, work, view := protect.view(home, work), given / "git")
    seatbelt.write_wrappers(Layout(home, work, view, toolchains.find([]), given, given, gits))
    script = "git -C sub commit -qm Second --allow-empty; git log --format=%s; mktemp -d"
    env = {"PATH": f"{given}/bin:/usr/bin:/bin", "TMPDIR": str(given)}
    assert subprocess.check_output(["bash", "-c", script], cwd=work, env=env, text=True).startswith(
        f"Second\nFirst\n{given}/"
    )
    assert on_host(work, "git log --format=%s") == "First"


def test_a_command_goes_on_if_the_processes_cannot_be_listed(open_runtime, monkeypatch):
    def refuse(*arguments, **options):
        raise psutil.AccessDenied(1)

    limits._children.cache_clear()
    monkeypatch.setattr(psutil.Process, "children", refuse)
    assert limits.Watch(open_runtime().config, [])(1) is None

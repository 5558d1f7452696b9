"""Checks that remove or rename what their copy of the workdir borrows."""

import pytest

from conway.execution import bubblewrap, snapshot
from tests.support.standins.model import bash, plan

REINSTALL = "rm -r node_modules && mkdir node_modules"
RENAME = "perl -e 'rename q(node_modules/cache), q(node_modules/old) or die $!'"


@pytest.fixture
def packages(conway):
    (folder := conway.work / "node_modules/cache").mkdir(parents=True)
    (folder / "index.js").write_text("x" * 1000)
    return folder


@pytest.mark.parametrize(("command", "may_overlay"), [(REINSTALL, True), (REINSTALL, False), (RENAME, True)])
def test_such_a_check_proves_the_work(conway, model, work, monkeypatch, packages, command, may_overlay):
    if not may_overlay:
        monkeypatch.setattr(bubblewrap, "can_overlay", lambda *folders: False)
    model.script([bash("touch made"), plan(f"test -e made && {command}")], "Done.")
    assert work()[0].state == "done"
    assert packages.exists() or not bubblewrap.can_overlay(conway.folder, packages.parent)


def test_its_own_packages_show_no_credential_and_no_file_behind_a_link(conway, model, work):
    (inner := conway.work / ".venv/etc").mkdir(parents=True)
    (inner.parent / "CACHEDIR.TAG").touch()
    for path in (inner / ".env", inner / "pip.conf", conway.folder / "outside"):
        path.write_text("index-url = https://me:hunter2@example.com/simple\n")
    (inner / "link").symlink_to(conway.folder / "outside")
    (conway.work / "node_modules").mkdir()
    model.script(plan("rmdir node_modules && cat .venv/etc/.env .venv/etc/*; false"), "BLOCKED: no")
    work()
    seen = "".join(turn.request.body.decode() for turn in model.turns)
    assert "example.com/simple" in seen and "hunter2" not in seen


def test_packages_that_are_too_large_are_not_copied(conway, model, work, monkeypatch, packages):
    monkeypatch.setattr(snapshot, "MAX_BYTES", 500)
    model.script(plan("rmdir node_modules"), "BLOCKED: no")
    work()
    assert "resource busy" in model.turns[1].request.body.decode()

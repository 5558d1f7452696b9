"""Checks against the start of the work, and what a claim of done leads to."""

import subprocess

import pytest

from conway.execution import bubblewrap, snapshot
from conway.owner import answers
from tests.support.stages import drive
from tests.support.standins.model import bash, call, plan, verdict

MAKE = bash("echo 1 > made")


def replace_with(*checks):
    return call("plan", checks=list(checks), replace_because="I guessed the name")


def test_a_check_written_after_the_work_proves_it_with_no_call_after_the_report(model, work):
    model.script([MAKE, plan("grep 1 made")], "Made.")
    model.judge = verdict(evidence="File added: made")
    task, history = work()
    assert (task.state, task.proof, task.result, history[-1].score) == ("done", "model_checks", "Made.", 0.95)
    assert [turn.role for turn in model.turns] == ["actor", "judge", "actor"]


def test_a_check_that_passed_at_the_start_proves_nothing_whenever_it_is_written(conway, model, work):
    (conway.work / "old").touch()
    model.script([MAKE, plan("test -f old")], "Made.")
    assert work()[0].state == "review"


def test_checks_leave_nothing_behind_and_see_no_hidden_file(conway, model, work):
    (conway.work / "node_modules").mkdir()
    for name in ("keep", "node_modules/package", "real-keys"):
        (conway.work / name).write_text("x")
    (conway.work / ".env").symlink_to("real-keys")
    check = "test -f made && test -f node_modules/package && test ! -s real-keys && rm keep && touch litter"
    model.script([MAKE, plan(check)], "Made.")
    assert work()[0].proof == "model_checks"
    assert {path.name for path in conway.work.iterdir()} == {".env", "keep", "made", "node_modules", "real-keys"}


def test_a_link_in_place_of_a_package_folder_opens_nothing_to_a_check(conway, model, work):
    (conway.work / "node_modules").mkdir()
    (conway.user / "private").touch()
    model.script(
        [bash(f"rmdir node_modules; ln -s {conway.user} node_modules"), plan("test -f node_modules/private")], ""
    )
    assert "passed at the start" not in work()[1][1].output


def test_with_no_snapshot_only_a_check_that_was_seen_to_fail_proves(model, work, open_runtime, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_BYTES", -1)
    for replies, state in (
        ([MAKE, plan("test -f made")], "review"),
        ([plan("test -f other"), bash("touch other")], "done"),
    ):
        model.script(*replies, "Made.")
        task, rt = work()[0], open_runtime()
        answers.act(rt, task.id, "approve", "")
        assert drive(rt, task.id)[0].state == state


@pytest.mark.parametrize(
    ("swap", "findings", "state"),
    [
        (replace_with("test -f made"), {"rightly_withdrawn": True}, "done"),
        (replace_with("test -f made"), {"rightly_withdrawn": False}, "review"),
        (replace_with("test -f made"), {}, "review"),
        (replace_with("true"), {"rightly_withdrawn": True}, "review"),
        (plan("true"), {"rightly_withdrawn": True}, "review"),
    ],
)
def test_a_failing_check_is_replaced_only_with_a_reason_and_the_judges_consent(model, work, swap, findings, state):
    model.script([MAKE, plan("test -f guessed")], swap, "Made.")
    model.judge = verdict(**findings)
    assert work()[0].state == state
    assert "test -f guessed" in model.asked("judge")[-1].text


def test_the_owners_check_cannot_be_replaced(model, work):
    model.script([MAKE, replace_with("test -f made")], "Made.")
    model.judge = verdict(rightly_withdrawn=True)
    assert work(checks=["test -f wanted"])[0].state == "failed"


@pytest.mark.parametrize(("next_move", "state"), [(plan("grep 1 made"), "done"), ("Made.", "review")])
def test_the_model_is_told_once_what_is_uncovered(model, work, next_move, state):
    model.script([MAKE, plan("test -f made")], "Made.", next_move, "Made.")
    model.judge = lambda turn: verdict(uncovered=None if "grep 1" in turn.text else "the content")
    assert work()[0].state == state
    assert "no check covers this: the content" in model.asked("actor")[2].text


def test_an_answer_that_changed_the_owners_files_is_not_done_until_they_are_put_back(model, work):
    model.script(MAKE, "It is 1.", bash("rm made"), "It is 1.")
    model.judge = verdict(wanted="answer")
    task, history = work()
    assert (task.proof, [step.objection for step in history]) == ("judge", [None, "proof", None, None])


@pytest.mark.parametrize(("deploy", "state"), [("true", "review"), ("echo 2 > version", "done")])
def test_a_named_commands_check_that_said_the_same_before_is_no_receipt(conway, model, work, deploy, state):
    (conway.user / "version").write_text("1")
    conway.configure(f'[commands.deploy]\nrun = "{deploy}"\ncheck = "cat version"\ndir = "{conway.user}"')
    model.script(call("command", name="deploy"), "Deployed.")
    assert work()[0].state == state


def test_an_option_that_this_systems_tools_lack_makes_no_check(model, work):
    model.script(plan("stat --no-such-option made"), "BLOCKED: no")
    assert "cannot run" in work()[1][0].output


def test_right_work_against_the_models_own_wrong_check_ends_in_review_however_it_insists(model, work):
    model.script([MAKE, plan("test -f guessed")], *["Made.", bash("cat made")] * 4)
    model.judge = verdict()
    assert work()[0].state == "review"


INSTALL = "mkdir -p node_modules; touch node_modules/tool package-lock.json"
INSTALL_IN_VENV = "mkdir -p .venv/bin .venv/lib/python3/site-packages/tool; touch .venv/pyvenv.cfg .venv/bin/tool"


@pytest.mark.parametrize("is_planned_first", [False, True])
@pytest.mark.parametrize(
    ("install", "check", "state"),
    [
        (f"{INSTALL}; touch made", "test -f node_modules/tool", "review"),
        (f"{INSTALL}; touch made", "test -f node_modules/tool && test -f made", "done"),
        (INSTALL, "test -f node_modules/tool", "done"),
        (f"{INSTALL_IN_VENV}; touch made", "test -f .venv/bin/tool", "review"),
    ],
)
def test_a_check_that_only_lacked_packages_proves_an_install_but_no_edit(
    conway, model, work, install, check, state, is_planned_first
):
    (conway.work / ".venv/lib/python3/site-packages").mkdir(parents=True)
    (conway.work / ".venv/pyvenv.cfg").touch()
    model.script([plan(check), bash(install)][:: 1 if is_planned_first else -1], "Fixed.")
    assert work()[0].state == state


@pytest.mark.parametrize(
    ("has_venv", "test", "state"),
    [(True, "app.FIXED", "done"), (False, "app.FIXED", "done"), (False, "app", "review")],
)
def test_a_check_at_the_start_does_not_see_the_installed_copy_of_the_fix(conway, model, work, has_venv, test, state):
    (conway.work / "src").mkdir()
    (conway.work / "src/app.py").write_text("FIXED = False")
    make_venv = "/usr/bin/python3 -m venv --without-pip .venv"
    if has_venv:
        subprocess.run(make_venv.split(), cwd=conway.work, check=True)
    like_pip = (
        'site=$(echo .venv/lib/*/site-packages); cp src/app.py "$site"; mkdir "$site/app-1.dist-info"; '
        """printf '{"dir_info": {}, "url": "file://%s"}' "$PWD" > "$site/app-1.dist-info/direct_url.json\""""
    )
    fix = bash(f"echo 'FIXED = True' > src/app.py; test -d .venv || {make_venv}; {like_pip}")
    model.script([fix, plan(f".venv/bin/python -c 'import app; assert {test}'")], "Fixed.")
    assert work()[0].state == state


def test_a_check_may_install_and_the_owners_packages_stay_as_they_were(conway, model, work):
    (packages := conway.work / "node_modules").mkdir()
    if not bubblewrap.can_overlay(conway.folder, packages):
        pytest.skip("it takes bubblewrap 0.10, and a disk that allows overlays")
    (packages / "patched").mkdir()
    (packages / "patched/index.js").write_text("by hand")
    (conway.work / "wanted").write_text("old")
    check = "rm -r node_modules/* && cp wanted node_modules/x && grep new node_modules/x"
    model.script([bash("echo new > wanted"), plan(check)], "Done.")
    assert work()[0].state == "done"
    assert [path.name for path in packages.rglob("*")] == ["patched", "index.js"]


@pytest.mark.parametrize("has_overlays", [True, False])
def test_a_check_sees_no_credential_in_a_folder_that_its_copy_borrows(conway, model, work, monkeypatch, has_overlays):
    if not has_overlays:
        monkeypatch.setattr(bubblewrap, "can_overlay", lambda *folders: False)
    (inner := conway.work / ".venv/etc").mkdir(parents=True)
    (inner.parent / "CACHEDIR.TAG").touch()
    for name in (".env", "pip.conf"):
        (inner / name).write_text("index-url = https://me:hunter2@example.com/simple\n")
    model.script(plan("cat .venv/etc/.env .venv/etc/pip.conf; mv .venv/etc .venv/node_modules; false"), "BLOCKED: no")
    work()
    seen = "".join(turn.request.body.decode() for turn in model.turns)
    assert "example.com/simple" in seen and "hunter2" not in seen and inner.exists()


def test_with_no_overlay_a_check_that_installs_leaves_the_packages_that_the_work_needs(
    conway, model, work, monkeypatch
):
    monkeypatch.setattr(bubblewrap, "can_overlay", lambda *folders: False)
    (conway.work / "node_modules").mkdir()
    (conway.work / "wanted").write_text("old")
    check = "cp wanted node_modules/x && grep new node_modules/x"
    model.script([plan(check), bash("echo new > wanted; touch node_modules/y")], "Done.")
    assert work()[0].state == "done" and (conway.work / "node_modules/x").read_text() == "new\n"


@pytest.mark.parametrize("may_overlay", [True, False])
def test_a_check_of_the_models_cannot_change_a_folder_that_is_too_large_to_copy(
    conway, model, work, monkeypatch, may_overlay
):
    monkeypatch.setattr(snapshot, "MAX_FILES", 0)
    if not may_overlay:
        monkeypatch.setattr(bubblewrap, "can_overlay", lambda *folders: False)
    (conway.work / "deep").mkdir()
    for name in ("mine", "deep/mine", "deep/.env"):
        (conway.work / name).write_text("hunter2" * name.endswith("env"))
    model.script(plan("rm mine deep/mine && ! grep hunter deep/.env"), "BLOCKED: no")
    work()
    assert (conway.work / "mine").exists() and (conway.work / "deep/mine").exists()
    told = "passed at the start" if bubblewrap.can_overlay(conway.folder, conway.work) else "too large to copy"
    assert told in model.turns[1].request.body.decode()


def test_with_no_snapshot_a_late_check_is_not_said_to_have_passed_at_the_start(model, work, monkeypatch):
    monkeypatch.setattr(snapshot, "has_files", lambda *args: False)
    model.script([bash("touch made"), plan("test -f made")], "Done.")
    assert work()[0].state == "review"
    seen = "".join(turn.request.body.decode() for turn in model.turns)
    assert "no snapshot of the start" in seen and "passed before the work too)" not in seen


def test_a_check_that_failed_before_an_outside_effect_is_not_measured_again(model, work):
    model.script([plan("test -f ~/deployed"), bash(f"{INSTALL}; touch made ~/deployed")], "Deployed.")
    assert work(network=True)[0].proof == "model_checks"

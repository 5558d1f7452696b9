"""Tasks about a project: their checkouts, and the branches that arrive in the owner's repository."""

import time

import pytest

from conway.core.spec import Spec
from conway.execution import shell
from conway.journal import tasks
from conway.owner import answers
from conway.projects import checkout, choose, undo, upkeep
from tests.support.repositories import git, repository
from tests.support.stages import drive
from tests.support.standins.model import bash, call, plan, verdict

FIX = call("write", path="footer", content="fixed\n")
BRANCH = "conway/1-fix-site"


@pytest.fixture
def site(conway):
    folder = repository(conway.user / "site", **{"footer": "broken\n", "AGENTS.md": "Write tersely."})
    git(folder, "switch", "-qc", "unfinished")
    git(folder, "commit", "-qm", "Unfinished", "--allow-empty")
    (folder / "footer").write_text("the owner's draft\n")
    return folder


@pytest.fixture
def ask(conway, site, open_runtime):
    def run(goal="Fix site", more="", checks='"grep fixed footer", "test -f AGENTS.md"'):
        conway.configure(f'[projects.site]\npath = "{site}"\nchecks = [{checks}]\n{more}')
        rt = open_runtime()
        return rt, drive(rt, tasks.create(rt.journal, goal, Spec(), tasks.Origin()).id)[0]

    return run


@pytest.mark.parametrize(
    ("text", "name"),
    [("Fix Site.", "site"), ("in site-two, not site", "site-two"), ("my website", None), ("site.com or a/site", None),
     ("> fix site", None)],
)  # fmt: skip
def test_a_request_names_a_project_by_a_word_of_its_own(text, name):
    assert choose.named_in(["site", "site-two"], text) == name


def test_the_branch_arrives_and_the_owners_tree_is_untouched_and_undo_takes_it_out(model, site, ask):
    model.script([FIX, bash("git commit -qam 'Fix it'; mkdir node_modules; touch rest node_modules/x")], "Fixed.")
    rt, task = ask()
    assert (task.state, task.proof) == ("done", "checks")
    assert (
        task.result.startswith(f"Fixed.\n\nBranch {BRANCH} in {site}, 2 commits:") and "2 files changed" in task.result
    )
    assert "Write tersely." in model.asked("actor")[0].text
    assert git(site, "log", "--format=%an: %s", BRANCH).split("\n") == [
        "Owner: Fix site",
        "Owner: Fix it",
        "Owner: Start",
    ]
    assert git(site, "status", "--short", "--branch") == "## unfinished\n M footer"
    assert "is deleted" in (said := undo.undo(rt, task.id)) and "Conflicts" not in said
    assert git(task.workdir, "log", "--format=%s") == "Start"
    assert git(site, "branch", "--list", "conway/*") == ""


def test_a_follow_up_keeps_the_checks_and_never_moves_a_branch_that_the_owner_changed(model, site, ask):
    model.script(FIX, "Fixed.", [bash("touch more"), plan("test -f more")], "Added.")
    rt, task = ask()
    git(site, "branch", "-f", BRANCH, "unfinished")
    answers.act(rt, task.id, "reply", "Add more")
    assert f"Branch {BRANCH}-2 " in drive(rt, task.id)[0].result
    assert "grep fixed footer" in model.asked("actor")[-1].text.rpartition("Add more")[2]
    assert git(site, "log", "-1", "--format=%s", BRANCH) == "Unfinished"


def test_a_guard_that_breaks_fails_the_task_and_nothing_is_published(model, site, ask):
    model.script([FIX, bash("rm AGENTS.md")], "Fixed.")
    assert ask(more="publish = 'touch published'")[1].state == "failed"
    assert not (site / "published").exists()


@pytest.mark.parametrize(("check", "state"), [("true", "review"), ("grep fixed footer", "done")])
def test_a_check_that_only_lacked_its_packages_is_a_guard(model, ask, check, state):
    model.script([bash("mkdir node_modules; touch node_modules/x"), FIX], "Fixed.")
    model.judge = verdict(wanted="change")
    assert ask(checks=f'"test -f node_modules/x && {check}"')[1].state == state


def test_a_question_needs_no_passing_check_and_leaves_no_branch(model, site, ask):
    model.script(bash("mkdir -p .venv/bin; touch .venv/pyvenv.cfg .venv/bin/pip; cat footer"), "It is broken.")
    model.judge = verdict(wanted="answer")
    task = ask("Is the footer of site broken?")[1]
    assert (task.state, task.result, git(site, "branch", "--list", "conway/*")) == ("done", "It is broken.", "")
    assert "File added: .venv" in (judged := model.asked("judge")[-1].text) and "added: .venv/" not in judged


@pytest.mark.parametrize(("ending", "state"), [("true", "done"), ("false", "review")])
def test_the_publish_command_gets_the_branch(model, site, ask, ending, state):
    model.script(FIX, "Fixed.")
    assert ask(more=f"publish = 'echo $BRANCH >> published; {ending}'")[1].state == state
    assert (site / "published").read_text() == f"{BRANCH}\n"


def test_a_publish_whose_outcome_is_lost_is_not_repeated(model, site, ask, monkeypatch):
    on_host = shell.on_host
    monkeypatch.setattr(shell, "on_host", lambda *args, **more: on_host(*args, **more) and 1 / 0)
    model.script(FIX, "Fixed.")
    rt, task = ask(more="publish = 'echo once >> published'")
    rt.journal.run("UPDATE tasks SET due_at = 0")
    task = drive(rt, task.id)[0]
    assert task.state == "review" and "may or may not" in task.reason
    assert (site / "published").read_text() == "once\n"


def test_two_tickets_of_a_team_get_a_branch_each_and_another_teams_gets_none(conway, model, site, linear, desk):
    conway.configure(f'[projects.site]\npath = "{site}"\nlinear = "eng"\nchecks = ["grep fixed footer"]')
    desk.rt.refresh()
    issues = [linear.add("One"), linear.add("Two"), linear.add("Fix site", team=linear.team | {"key": "OPS"})]
    desk.sync()
    assert [desk.task(issue).spec.project for issue in issues] == ["site", "site", None]
    for issue in issues[:2]:
        model.script(FIX, "Fixed.")
        drive(desk.rt, desk.task(issue).id)
    desk.deliver()
    branches = git(site, "branch", "--list", "conway/*").split()
    assert [sum(name in issue["said"][-1] for name in branches) for issue in issues[:2]] == [1, 1]
    assert len(branches) == 2


def test_a_path_that_is_no_repository_is_named(model, site, ask):
    (site / ".git").rename(site / "gone")
    task = ask()[1]
    assert task.needs == "setup" and "projects.site.path" in task.reason


def test_an_old_checkout_is_pruned_and_comes_back_for_a_follow_up(conway, model, site, ask):
    model.script(FIX, "Fixed.", bash("cat footer"), "It says fixed.")
    rt, task = ask()
    rt.journal.run("UPDATE tasks SET updated_at = ?", time.time() - 8 * 86400)
    upkeep.prune(rt)
    assert not (conway.home / "work/1").exists()
    answers.act(rt, task.id, "reply", "What does it say?")
    assert [step.output.strip() for step in drive(rt, task.id)[1] if step.tool == "bash"] == ["fixed"]


def test_an_attachment_is_kept_if_the_repository_has_a_file_of_its_name(conway, site):
    (folder := conway.user / "1").mkdir()
    (folder / "footer").write_text("attached\n")
    checkout._clone(site, folder, BRANCH, "HEAD", [folder / "footer"])
    assert [(folder / name).read_text() for name in ("footer", "attached-footer")] == ["broken\n", "attached\n"]
    assert git(folder, "status", "--short") == ""


@pytest.mark.parametrize(
    ("check", "answer", "ending", "state"),
    [("true", "approve", "true", "done"), ("false", "accept", "true", "done"), ("true", "approve", "false", "review")],
)
def test_accepting_publishes_once(model, site, ask, check, answer, ending, state):
    model.script(FIX, "Fixed.")
    model.judge = verdict(wanted="change")
    rt, task = ask(checks=f'"{check}"', more=f"publish = 'echo $BRANCH >> published; {ending}'")
    assert "Accepting it publishes it" in task.result and not (site / "published").exists()
    asked = len(model.asked("actor"))
    assert "will be published" in answers.act(rt, task.id, answer)
    task = drive(rt, task.id)[0]
    assert task.state == state and task.result.startswith(f"Fixed.\n\nBranch {BRANCH}")
    if state == "review":
        assert "publish command failed" in task.reason and answers.act(rt, task.id, answer) == "Task 1 is accepted."
    assert (site / "published").read_text() == f"{BRANCH}\n" and len(model.asked("actor")) == asked


def test_accepting_work_that_did_not_arrive_does_not_publish_what_was_sent_back(model, site, ask):
    model.script(FIX, "Fixed.")
    model.judge = verdict(wanted="change")
    rt, task = ask(checks='"true"', more="publish = 'touch published'")
    (site / f".git/refs/heads/{BRANCH}.lock").touch()
    model.script(call("write", path="footer", content="better\n"), "Better.")
    answers.act(rt, task.id, "reply", "Not like that")
    assert "did not reach" in drive(rt, task.id)[0].reason
    assert answers.act(rt, task.id, "approve") == "Task 1 is accepted."


@pytest.fixture
def with_submodules(conway, site):
    library = repository(conway.user / "library", code="shared\n")
    git(site, "switch", "-q", "main")
    for name in ("lib", "unfetched"):
        git(site, "-c", "protocol.file.allow=always", "submodule", "-q", "add", str(library), name)
    git(site, "commit", "-qm", "Add submodules")
    git(site, "submodule", "-q", "deinit", "-f", "unfetched")


@pytest.mark.parametrize(
    ("change", "doubt"),
    [("mkdir lib/a.egg-info; touch lib/a.egg-info/x", None), ("echo more >> lib/code", "inside a submodule"),
     ("git -C lib commit -q --allow-empty -m More", "moves the submodule lib")],
)  # fmt: skip
def test_a_submodule_is_there_and_a_change_inside_it_is_not_called_delivered(
    model, ask, with_submodules, change, doubt
):
    model.script([FIX, bash(change)], "Fixed.")
    rt, task = ask(checks='"grep fixed footer && grep shared lib/code"')
    assert "lacks the submodule unfetched" in model.asked("actor")[0].text and f"Branch {BRANCH}" in task.result
    assert task.state == ("review" if doubt else "done") and (not doubt or doubt in task.reason)
    assert "Conflicts" not in undo.undo(rt, task.id) and git(task.workdir, "status", "--short") == ""


def test_a_file_that_lfs_should_have_stored_is_named_and_not_published(model, site, ask):
    git(site, "switch", "-q", "main")
    (site / ".gitattributes").write_text("*.png filter=lfs\n")
    (site / "old.png").write_text("a pointer")
    git(site, "add", ".gitattributes", "old.png")
    git(site, "commit", "-qm", "Use LFS")
    model.script([FIX, call("write", path="new.png", content="raw")], "Fixed.")
    task = ask(more="publish = 'touch published'")[1]
    assert "only pointers" in model.asked("actor")[0].text and not (site / "published").exists()
    assert task.state == "review" and "filter lfs" in task.reason and "new.png" in task.reason


@pytest.mark.parametrize(("check", "state"), [("true", "review"), ("grep fixed footer", "done")])
def test_a_check_of_the_models_that_only_lacked_its_packages_proves_nothing(model, ask, check, state):
    model.script([bash("mkdir node_modules"), FIX, plan(f"test -d node_modules && {check}")], "Fixed.")
    assert ask(checks="")[1].state == state

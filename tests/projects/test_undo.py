"""`diff` and `undo`: through the loop, and with the test's own shell in the place of the model's."""

import os
import subprocess
import time

import psutil
import pytest

from conway.execution import pulse, restore, snapshot, snapshot_store
from conway.memory.forget import forget
from conway.owner import answers
from conway.projects import undo
from tests.support.harness import until
from tests.support.repositories import git, repository
from tests.support.stages import drive
from tests.support.standins.model import bash, call


def state(folder):
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (folder / parent / name for name in (*folders, *files)):
            content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            found[path] = (path.lstat().st_mode, content)
    return found


def git_state(folder):
    commands = ("for-each-ref", "symbolic-ref HEAD", "ls-files --stage", "stash list", "status --short")
    return [git(folder, *command.split()) for command in commands]


class Steps:
    """Steps with no sandbox, which can do all that an approved host command could."""

    def __init__(self, rt, folder):
        self.rt, self.folder, self.ids = rt, folder, []

    def owner(self, script):
        subprocess.run(["bash", "-ec", script], cwd=self.folder, check=True, capture_output=True)

    def model(self, script, crashes=False):
        self.ids.append(len(self.ids) + 1)
        assert snapshot.take(self.rt.home, self.folder, "task", None, self.ids[-1]) is None
        self.owner(script)
        if not crashes:
            snapshot.record(self.rt.home, self.folder, "task", self.ids[-1])

    def undo(self):
        return restore.undo(self.rt.config, self.folder, "task", self.ids)


@pytest.fixture
def run(conway, open_runtime):
    return Steps(open_runtime(), conway.work)


def test_all_that_the_model_did_is_shown_and_taken_back(conway, model, work, open_runtime, run):
    run.owner("mkdir notes; echo one > notes/a; echo old > tool; chmod 755 tool; ln -s tool link; echo K=v > .env")
    before = state(conway.work)
    wreck = "rm -r notes link; ln -s /etc notes; chmod 600 tool; mkdir -p x/node_modules/y; echo hidden > x/.envrc"
    model.script([bash(wreck), call("write", path="tool", content="new\n")], "Done.")
    task, rt = work()[0], open_runtime()
    shown = undo.diff(rt, task.id)
    assert "Removed: notes/a" in shown and "-old\n+new" in shown and "Added: x/.envrc" in shown
    assert "hidden" not in shown
    assert "Conflicts" not in undo.undo(rt, task.id)
    assert state(conway.work) == before
    assert "as they were" in undo.undo(rt, task.id)
    assert "Removed: notes/a" in conway("diff", task.id).stdout


def test_the_owners_changes_during_and_after_the_task_are_kept(conway, run):
    run.owner("for name in a b c; do echo 1 > $name; done")
    run.model("echo 2 > a; echo 2 > b; mkdir new; echo 2 > new/made")
    run.owner("echo mine > c")
    run.model("echo 3 > a")
    run.owner("echo mine > b; echo mine > new/mine")
    result = run.undo()
    assert set(result["conflicts"]) == {"b", "new"}
    files = {str(path.relative_to(conway.work)): text for path, (_, text) in state(conway.work).items() if text}
    assert files == {"a": b"1\n", "b": b"mine\n", "c": b"mine\n", "new/mine": b"mine\n"}
    aside = snapshot.set_aside(run.rt.home, "task")
    assert [(aside / name).read_text() for name in ("before/b", "after/a")] == ["1\n", "3\n"]


@pytest.mark.parametrize("where", ["top", "subfolder", "worktree"])
def test_commits_branches_tags_and_the_stash_are_taken_back(conway, run, where):
    top = repository(conway.work / "top")
    run.folder = top
    run.owner("mkdir sub; echo 1 > sub/a; git add .; git commit -qm Sub; git branch old; git pack-refs --all")
    run.owner("git worktree add -q ../linked; echo 2 > sub/a; git stash -q")
    run.folder = {"top": top, "subfolder": top / "sub", "worktree": conway.work / "linked"}[where]
    before = git_state(run.folder), state(run.folder)
    run.model("echo x > new; git add new; git commit -qm One; git switch -qc fix; git tag v1; git branch -D old")
    run.owner("touch new; git status")
    run.model("git stash drop; echo y > new; git commit -qam Two; git pack-refs --all")
    assert run.undo()["conflicts"] == {}
    assert (git_state(run.folder), state(run.folder)) == before
    git(top, "fsck")


def test_a_branch_that_the_owner_has_built_on_stays(conway, run):
    repository(conway.work)
    run.model("git switch -qc fix; echo x > new; git add new; git commit -qm Model")
    run.owner("echo y > mine; git add mine; git commit -qm Owner")
    assert ".git/refs/heads/fix" in run.undo()["conflicts"]
    assert git(conway.work, "log", "--format=%s").split() == ["Owner", "Model", "Start"]


@pytest.mark.parametrize("is_used", [False, True])
def test_a_new_repository_goes_unless_the_owner_has_used_it(conway, run, is_used):
    commit = "git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m"
    run.model(f"git init -q; {commit} Model")
    if is_used:
        run.owner(f"{commit} Owner")
    run.undo()
    assert git(conway.work, "log", "--format=%s") == "Owner\nModel" if is_used else not any(conway.work.iterdir())


def test_a_repository_that_was_moved_is_not_deleted(conway, run):
    repository(conway.work / "one")
    run.model("mv one two")
    assert "two/.git" in run.undo()["conflicts"]
    assert git(conway.work / "two", "log", "--format=%s") == "Start"


def test_no_link_is_followed_and_no_hook_is_run(conway, run):
    outside = repository(conway.user / "outside", a="mine")
    repository(conway.work)
    run.owner("mkdir one two; echo 1 | tee one/a two/a b")
    hook = ".git/hooks/reference-transaction"
    run.model(f"git branch x; rm -r one two/a b; ln -s {outside} one; ln {outside}/a b")
    run.model(f"mkdir -p .git/hooks sub; echo 'touch {outside}/ran' > {hook}; chmod +x {hook}")
    run.model(f"echo 'gitdir: {outside}/.git' > sub/.git; echo {'1' * 40} refs/../../../escaped > .git/packed-refs")
    run.owner(f"rmdir two; ln -s {outside} two")
    before = state(outside), git_state(outside)
    assert set(run.undo()["conflicts"]) == {"two/a"}
    assert (state(outside), git_state(outside)) == before
    assert (conway.work / "one/a").read_text() == "1\n" and not (conway.work / hook).exists()


def test_neither_a_tag_nor_a_mode_hides_a_change(conway, run):
    run.owner("mkdir notes locked; echo 1 | tee notes/a locked/a")
    before = state(conway.work)
    run.model("touch notes/CACHEDIR.TAG; mkdir -p shut/in; touch shut/in/x; chmod 0 shut locked")
    run.model("echo 2 > notes/a; touch $'odd\\xff\\nname'; mkfifo pipe")
    assert run.undo()["conflicts"] == {}
    assert state(conway.work) == before


def test_an_interrupted_step_is_taken_back_and_what_the_owner_did_afterwards_stays(conway, run, monkeypatch):
    monkeypatch.setattr(pulse, "MARGIN", 0)
    monkeypatch.setattr(pulse, "EVERY", 0.01)
    run.owner("mkdir notes old; echo 1 | tee a b c d notes/n old/o; mkdir ../other; echo mine > ../other/n")
    repository(conway.work)
    branches, beat = git(conway.work, "branch"), pulse.path(run.rt.home, 1)
    with pulse.beating(run.rt.home, 1):
        run.model("rm a; echo 2 | tee b c; mv old new; ln -s b link; git branch made", crashes=True)
        ended = time.time()
        until(lambda: beat.exists() and beat.stat().st_mtime > ended)
    until(lambda: time.time() > beat.stat().st_mtime + 0.2)
    run.owner("echo mine | tee c d e; rm -r notes; mv ../other notes")
    run.model("rm d; echo 3 | tee a b")
    assert run.undo()["conflicts"] == dict.fromkeys(["c", "e", "notes/n"], restore.UNSURE) | {"d": restore.MIXED}
    files = {str(path.relative_to(conway.work)): text for path, (_, text) in state(conway.work).items() if text}
    assert {name for name, text in files.items() if text == b"1\n"} == {"a", "b", "old/o"}
    assert {name for name, text in files.items() if text == b"mine\n"} == {"c", "d", "e", "notes/n"}
    assert not {"link", "new/o"} & set(files) and git(conway.work, "branch") == branches


def test_a_changed_package_folder_is_named(run):
    run.owner("mkdir node_modules")
    run.model("touch node_modules/planted")
    assert run.undo()["rebuild"] == ["node_modules"]


def test_it_names_what_it_cannot_take_back(conway, model, work, open_runtime, serve):
    conway.configure(f'[http]\nallow = ["{(site := serve()).host}"]')
    model.script(call("http", method="POST", url=site.url, body="x"), "Sent.")
    said = undo.undo(open_runtime(), work()[0].id)
    assert "cannot be taken back" in said and site.url in said


def test_with_no_snapshot_the_first_write_asks_once(conway, model, work, open_runtime, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_FILES", 0)
    (conway.work / "mine").touch()
    model.script(bash("rm mine"), bash("touch other"), "Done.")
    task, rt = work()[0], open_runtime()
    assert task.needs == "approval" and "cannot be undone" in task.reason and (conway.work / "mine").exists()
    answers.act(rt, task.id, "approve", "")
    assert drive(rt, task.id)[0].needs != "approval" and (conway.work / "other").exists()
    assert "without a snapshot are not undone" in undo.undo(rt, task.id)


def test_forget_removes_a_tasks_snapshots_and_leaves_anothers(conway, model, work, open_runtime):
    (conway.work / "diary").write_text("a private line")
    for script in ("rm diary; echo 1 > kept", "echo 2 > kept"):
        model.script(bash(script), "Done.")
        answers.act(rt := open_runtime(), work()[0].id, "accept", "")
    store = snapshot_store.path_for(rt.home, conway.work)
    assert b"a private line" in store.read_bytes()
    forget(rt, [1])
    assert b"a private line" not in store.read_bytes()
    undo.undo(rt, 2)
    assert (conway.work / "kept").read_text() == "1\n"
    forget(rt, [2])
    assert list(store.parent.iterdir()) == []


def test_a_listing_that_is_stored_as_a_difference_outlasts_a_restart_and_the_task_before_it(conway, run):
    home, work = run.rt.home, conway.work
    run.owner("for n in $(seq 100); do echo $n > $n; done; echo dear diary > gone")
    snapshot.take(home, work, "earlier", "earlier", None)
    run.owner("rm gone; mkdir -p a/b; echo new > a/b/c; echo changed > 1")
    before = state(work)
    run.model("rm -r a 1 2", crashes=True)
    for forgets in (False, True):
        if forgets:
            snapshot.forget(home, work, "earlier")
        snapshot_store._recent.clear()
        with snapshot.store(home, work) as kept:
            assert {work / path for path in kept.open_steps("task")[1].tree.entries} == set(before)
    assert b"dear diary" not in snapshot_store.path_for(home, work).read_bytes()
    run.undo()
    assert state(work) == before


def test_old_snapshots_are_pruned(run, monkeypatch):
    run.model("touch a")
    later = time.time() + (snapshot.KEPT_DAYS + 1) * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    snapshot.prune(run.rt.home)
    assert list(snapshot_store.folder(run.rt.home).iterdir()) == []


def test_it_works_on_a_remote_worker(conway, model, broker, machine):
    one = machine("one")
    (one.work / "notes").write_text("mine")
    model.script(bash("rm notes"), "BLOCKED: gone")
    conway("run", "Tidy", "--node", "one", "--workdir", one.work, code=3)
    conway("cancel", 1)
    assert "Removed: notes" in conway("diff", 1).stdout
    conway("undo", 1)
    assert (one.work / "notes").read_text() == "mine"


@pytest.mark.parametrize(
    ("later", "kept"),
    [("mkdir node_modules/.cache; touch node_modules/.cache/x", []), ("touch node_modules/mine", ["node_modules"]),
     ("touch .venv/lib/site-packages/mine", [".venv"])],
)  # fmt: skip
def test_new_packages_go_unless_the_owner_has_changed_them(conway, model, work, open_runtime, run, later, kept):
    model.script(bash("mkdir -p node_modules .venv/lib/site-packages; touch node_modules/a .venv/pyvenv.cfg"), "Done.")
    task = work()[0]
    run.owner(later)
    said = undo.undo(open_runtime(), task.id)
    assert os.listdir(conway.work) == kept and "install or build" not in said
    assert all(f"{name}: you have changed it since" in said for name in kept)
    assert (conway.work / ".venv/pyvenv.cfg").exists() == (kept == [".venv"])


def test_a_routine_is_not_said_to_have_changed_nothing(conway, open_runtime, work):
    task, _ = work(steps=["touch made"])
    rt = open_runtime()
    assert undo.UNRECORDED in undo.diff(rt, task.id) and undo.UNRECORDED in undo.undo(rt, task.id)
    assert (conway.work / "made").exists()


def test_a_pinned_step_can_be_undone(conway, open_runtime, work):
    (conway.work / "mine").write_text("before")
    task, _ = work(steps=[{"run": "echo after > mine", "sandbox": True}])
    rt = open_runtime()
    assert "+after" in undo.diff(rt, task.id)
    undo.undo(rt, task.id)
    assert (conway.work / "mine").read_text() == "before"


def test_a_steps_record_goes_to_the_disk_as_it_begins_and_a_large_log_is_emptied(conway, open_runtime, monkeypatch):
    home, flushed = open_runtime().home, []
    monkeypatch.setattr(snapshot_store, "flush_log", flushed.append)
    assert snapshot.take(home, conway.work, "task", None, 1) is None
    until(lambda: flushed)
    (conway.work / "large").write_bytes(os.urandom(5_000_000))
    snapshot.record(home, conway.work, "task", 1)
    assert os.path.getsize(f"{flushed[0]}-wal") == 0


def test_a_store_stays_open_between_steps_and_is_closed_once_it_is_idle(conway, model, work):
    def open_stores():
        return [file.path for file in psutil.Process().open_files() if f"{conway.home}/snapshots/" in file.path]

    model.script(bash("touch a"), "Done.")
    work()
    snapshot_store.close_idle()
    assert open_stores()
    snapshot_store.close_idle(after=0)
    assert not open_stores()

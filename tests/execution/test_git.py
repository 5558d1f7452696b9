"""Git works in the sandbox, and nothing done there runs a program on the host or loses a commit."""

from types import SimpleNamespace

import pytest

from conway.errors import Refused
from conway.execution import files
from conway.execution.git import collect, session
from tests.support.sandboxed import on_host
from tests.support.standins.model import bash, plan

EVERYDAY = "git status; git diff; git add -A; git commit -qm Mine --allow-empty; git checkout -qb other; git log -p"


@pytest.fixture
def repo(conway, box):
    on_host(conway.work, "git init -q; mkdir sub; echo 1 > a; echo 1 > sub/b; git add .; git commit -qm First")
    return conway.work


def test_commits_branches_tags_and_stashes_arrive_under_the_owners_name(repo, box):
    box("git switch -qc fix && echo 2 > a && git commit -qam Second && git tag -am One v1")
    box("echo 3 > a && git stash push -qm Later && echo new > c && git add c")
    assert on_host(repo, "git log -1 --format='%s %an %ae'; git branch --show-current; git tag").split() == [
        *("Second", "Owner", "owner@example.com", "fix", "v1")
    ]
    assert on_host(repo, "git status --short; git stash list") == "A  c\nstash@{0}: On fix: Later"
    on_host(repo, "git commit -qm Owners; git fsck --strict")
    assert "Owners" in box("git log -1 --oneline && git stash pop -q")
    assert on_host(repo, "git stash list; git status --short") == "M a"


def test_a_merge_with_a_conflict_can_span_commands(repo, box):
    box("git switch -qc side && echo 2 > a && git commit -qam Side && git switch -q main && echo 3 > a")
    box("git commit -qam Main && git merge side", code=1)
    assert on_host(repo, "git status --short") == "UU a"
    box("echo 4 > a && git commit -qam Merged")
    assert len(on_host(repo, "git status --short; git log -1 --format=%p").split()) == 2
    assert not (repo / ".git/MERGE_HEAD").exists()


def test_a_worktree_and_a_subfolder_have_the_history_and_can_commit(conway, repo, box):
    on_host(repo, "git worktree add -q ../tree")
    tree = conway.folder / "tree"
    assert "First" in box("git log --oneline && echo 2 > a && git commit -qam Tree", tree)
    assert "another worktree" in box("git update-ref refs/heads/main HEAD", tree, code=1)
    assert box("git status --short; ls ..; echo 2 > b; git commit -qam Sub", repo / "sub", "two") == "sub\n"
    assert (
        on_host(repo, "git log --format=%s -1 tree; git status --short; git show --format= --name-only")
        == "Tree\nsub/b"
    )


def test_a_repository_of_the_home_directory_stays_closed(conway, box):
    on_host(conway.user, "git init -q; git commit -qm Dotfiles --allow-empty; mkdir notes")
    assert "not a git repository" in box("git log", conway.user / "notes", code=128)


@pytest.mark.parametrize(
    "text",
    [
        "git reset -q --hard HEAD~; git reflog expire --expire=now --all; git gc -q --prune=now",
        "git commit -q --amend -m Other; git stash clear",
        "git switch -q --orphan new; git branch -qD main",
        "rm -rf .git/* .git",
        "echo junk > .git/refs/heads/main; echo junk > .git/index",
    ],
)
def test_no_commit_is_lost(repo, box, text):
    commits = on_host(repo, "git commit -qm Second --allow-empty; echo 2 > a; git stash -q; git rev-parse HEAD stash")
    box(text, code=...)
    on_host(repo, "git reflog expire --expire=now --all; git gc -q --prune=now; git fsck")
    assert set(commits.split()) <= set(on_host(repo, "git rev-list --all").split())
    box("git status")


PLANTS = {
    "hook": "mkdir -p .git/hooks; cp run .git/hooks/pre-commit; git commit -qm X --allow-empty",
    "config": "git config core.fsmonitor $PWD/run; git commit -qm X --allow-empty",
    "commondir": "cp -r .git other; git config -f other/config core.fsmonitor $PWD/run; echo ../other > .git/commondir",
    "attributes": "git config filter.x.clean $PWD/run; echo '* filter=x' | tee .gitattributes > .git/info/attributes",
    "submodule": "git clone -q . m; git -C m config core.fsmonitor $PWD/run; git add m",
    "submodule among packages": (
        "git init -q node_modules/m; cd node_modules/m; git commit -qm X --allow-empty; "
        "git config core.fsmonitor $OLDPWD/run; cd -; git add node_modules/m; git commit -qm X; "
        "git rm --cached -r node_modules"
    ),
    "nested": "git -C sub init -q; git -C sub config core.fsmonitor $PWD/run; cp run sub/.git/hooks/pre-commit",
    "locked": "git -C sub init -q; git -C sub config core.fsmonitor $PWD/run; chmod 500 sub/.git; chmod 300 sub",
    "pointer": "git init -q --separate-git-dir other sub; git -C sub config core.fsmonitor $PWD/run",
    "lookalike": (
        "git init -q x; git -C x config core.fsmonitor $PWD/run; git -C x config core.worktree .; mv x/.git/* sub"
    ),
    "rebase": "mkdir .git/rebase-merge; echo exec $PWD/run > .git/rebase-merge/git-rebase-todo; git tag x",
}


@pytest.mark.parametrize("plant", PLANTS.values(), ids=PLANTS)
def test_nothing_planted_runs_on_the_host(conway, repo, box, plant):
    ran, settings = conway.folder / "ran", (repo / ".git/config").read_text()
    box(f"printf '#!/bin/sh\\ntouch {ran}; cat' > run; chmod +x run; {plant}", code=...)
    (repo / "sub").chmod(0o700)
    assert "160000" not in on_host(repo, "git ls-files --stage; git log --all --raw --format=")
    on_host(repo, f"git status; (cd sub; {EVERYDAY}); git status; git commit -qm Top --allow-empty")
    assert not ran.exists() and (repo / ".git/config").read_text() == settings
    assert not any((repo / ".git" / name).exists() for name in ("commondir", "rebase-merge", "info/attributes"))


def test_the_owners_hooks_in_the_workdir_cannot_be_changed_and_their_filters_do_not_run(conway, repo, box):
    ran = conway.folder / "ran"
    on_host(repo, "mkdir .hooks; git config core.hooksPath .hooks; git config filter.x.clean ./clean")
    box("! touch .hooks/pre-commit && ! mv .hooks old")
    box(f"echo 'touch {ran}; cat' > clean; chmod +x clean; echo '* filter=x' > .gitattributes; git add .")

    with pytest.raises(Refused, match="git on the host runs it"):
        files.write(repo, ".hooks/pre-commit", "true")
    assert not ran.exists()


@pytest.mark.parametrize(
    ("folder", "texts"),
    [
        ("bare", ["git init -q --bare bare; cp run bare/hooks/update"]),
        (".envx", ["git init -q --bare .envx; git -C .envx config core.pager ./run"]),
        ("node_modules/b", ["git init -q --bare node_modules/b; git -C node_modules/b config alias.s '!./run'"]),
        ("b", ["git init -q --bare b", "rm b/HEAD; cp run b/hooks/update", "cp .git/HEAD b"]),
        ("w", ["git init -q --bare b; rm b/HEAD; mkdir w; cp .git/HEAD w; echo ../b > w/commondir"]),
        ("owners", ["echo true >> owners/hooks/update"]),
    ],
)
def test_git_on_the_host_takes_no_folder_with_the_models_hooks_or_settings_for_a_repository(repo, box, folder, texts):
    on_host(repo, "touch run; git init -q --bare owners; cp run owners/hooks/update")
    assert "HEAD.disabled" in list(map(box, texts))[-1]
    assert on_host(repo / folder, "git rev-parse --absolute-git-dir") == str(repo / ".git")
    assert (repo / "owners/HEAD").exists() == (folder != "owners")


def test_plain_bare_repositories_work_and_write_cannot_make_one(repo, box):
    on_host(repo, "git init -q --bare owners; git -C owners config alias.s status")
    assert box("git clone -q --mirror . mine; git push -q owners main") == ""
    assert box("git -C mine log --format=%s; git -C owners log --format=%s; rm -r mine") == "First\nFirst\n"
    for name in ("HEAD", "config", "objects/x"):
        files.write(repo, f"new/{name}", "text")
    for name in ("new/refs/x", "new/commondir", "owners/config", "owners/hooks/update"):
        with pytest.raises(Refused, match="git on the host"):
            files.write(repo, name, "text")


def test_the_bare_repository_behind_a_worktree_is_changed_only_through_git(conway, box):
    on_host(conway.work, "git init -q x; git -C x commit -qm A --allow-empty; git clone -q --bare x .bare")
    on_host(conway.work, "git -C .bare worktree add -q ../tree main")
    assert box("! (echo >> .bare/config) 2>&- && git -C tree commit -qm B --allow-empty") == ""
    assert on_host(conway.work, "git -C tree log -1 --format=%s") == "B"


def test_a_repository_that_a_command_makes_keeps_its_history(conway, box):
    box("git init -q && echo 1 > a && git add a && git commit -qm First")
    box("echo 2 > a && git commit -qam Second")
    assert on_host(conway.work, "git status --short; git log --format='%s %an'") == "Second Owner\nFirst Owner"


def test_what_a_crash_interrupted_is_made_safe_before_the_next_command(conway, box, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(session, "finish", lambda *args: [])
        box("git init -q && git config core.fsmonitor ./run")
    assert "fsmonitor" in (conway.work / ".git/config").read_text()
    box("true")
    assert "fsmonitor" not in (conway.work / ".git/config").read_text()


@pytest.fixture
def meanwhile(repo, monkeypatch):
    """`meanwhile(text)` has the owner run that just before the next command's work is carried back."""
    finish, pending = session.finish, []

    def late(home, workdir, own):
        if pending and (own / "running.json").exists():
            on_host(repo, pending.pop())
        return finish(home, workdir, own)

    monkeypatch.setattr(session, "finish", late)
    return pending.append


def test_a_merge_that_the_owner_begins_or_ends_meanwhile_stays_so(repo, box, meanwhile):
    on_host(repo, "git switch -qc side; git commit -qm Side --allow-empty; git switch -q main")
    meanwhile("git merge -q --no-ff --no-commit side")
    box("git tag one")
    assert (repo / ".git/MERGE_HEAD").exists()
    meanwhile("git commit -qm Merged")
    box("git tag two")
    assert not (repo / ".git/MERGE_HEAD").exists()


def test_what_the_owner_adds_or_moves_meanwhile_is_left_alone(repo, box, meanwhile):
    on_host(repo, "git clone -q . old; git -C old config alias.s status")
    submodule = "git -c protocol.file.allow=always submodule -q add $PWD module"
    meanwhile(f"git worktree add -q tree; {submodule}; mv old new; git -C new commit -qm X --allow-empty")
    assert box("true") == ""
    assert (repo / "tree/.git").is_file() and (repo / "module/.git").is_file()
    assert on_host(repo, "git -C new config alias.s") == "status"
    assert "was removed" in box(f"mkdir fake; echo 'gitdir: {repo}/.git/worktrees/tree' > fake/.git")


def test_a_clone_that_the_owner_makes_meanwhile_keeps_the_hooks_of_their_template(conway, repo, box, meanwhile):
    on_host(conway.user, "mkdir -p template/hooks; echo true > template/hooks/pre-push; chmod +x template/hooks/*")
    on_host(conway.user, "git config --global init.templateDir ~/template")
    meanwhile("git clone -q . one")
    assert box("true") == "" and on_host(repo, "test -x one/.git/hooks/pre-push && echo kept")
    assert "set-aside" in box("git init -q two; echo false > two/.git/hooks/pre-push")
    assert not (repo / "two/.git/hooks").exists()


def test_a_commit_waits_for_the_lock_of_the_owners_editor(repo, box, monkeypatch):
    (lock := repo / ".git/index.lock").touch()
    monkeypatch.setattr(collect, "time", SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: lock.unlink()))
    box("echo 2 > a && git commit -qam Second")
    assert on_host(repo, "git status --short") == ""


@pytest.mark.parametrize("make", ["mkdir -p tools/hooks", "mkdir -p sub/hooks; ln -s sub tools"])
def test_a_folder_of_hooks_that_is_not_there_yet_cannot_be_made(repo, box, make):
    on_host(repo, "git config core.hooksPath tools/hooks")
    assert "was removed" in box(f"{make}; echo true > tools/hooks/pre-commit")
    assert not (repo / "tools/hooks").exists() and (repo / "sub/b").exists()


def test_the_model_is_told_that_what_it_fetched_does_not_last(repo, box):
    assert collect.FETCHED in box("git fetch -q . main:refs/remotes/origin/main")
    assert box("git tag one") == ""


def test_a_check_of_the_log_proves_a_commit(repo, work, model):
    commit = bash("echo 2 > a && git commit -qam 'Raise it'")
    model.script(commit, plan("git log -1 | grep Raise && git commit -qm Check --allow-empty"), "Committed.")
    task, _ = work("Commit")
    assert (task.state, task.proof) == ("done", "model_checks")
    assert on_host(repo, "git log --format=%s") == "Raise it\nFirst"

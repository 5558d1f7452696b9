"""A sandbox that waits for its task's next command is no different from a new one, and none outlives Conway."""

import subprocess
import sys

import psutil
import pytest

from conway.errors import Refused
from conway.execution import bubblewrap, launcher, process, sandbox
from conway.execution.command import ShellCommand
from conway.settings.home import Home
from tests.support.harness import until

WHICH = "echo $CONWAY_STEP"  # names the command that the sandbox was built for


def sandboxes_in(folder):
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if any(str(folder) in word for word in each.info["cmdline"] or ())]


def test_a_task_keeps_its_sandbox_and_no_process_of_the_last_command(conway, box):
    first = box(f"(trap '' TERM HUP; setsid sh -c 'sleep 600; echo late' &); export A=1; cd /; {WHICH}")
    assert box(WHICH) == first != box(WHICH, task="two")
    assert box("cat /proc/[0-9]*/comm; echo $A$PWD") == f"perl\nbash\n{conway.work}\n"


def test_checks_share_a_sandbox_and_none_of_their_files(conway, box, open_runtime):
    def check(text):
        command = ShellCommand(open_runtime().config, text, 60, conway.work, "test", lambda: False, "one")
        return command.as_check(False, None).output

    box("touch a")
    first = check(f"mkdir -p left/over; rm a; chmod 0 left .; {WHICH}")
    box("touch b")
    assert check(f"ls; {WHICH}") == f"a\nb\n{first}" and box("ls") == "a\nb\n"


def test_a_command_cannot_stop_or_enter_the_launcher(box):
    first = box(WHICH)
    box("kill -STOP 1; kill -KILL 1; ! (: < /proc/1/mem) && ! readlink /proc/1/fd/0")
    assert box("ls /proc/self/fd; readlink /proc/self/fd/0").split() == ["0", "1", "2", "3", "/dev/null"]
    box("kill -KILL 0", code=137)
    assert box(WHICH) == first


@pytest.mark.parametrize(
    "text", ["ipcmk -M 1000", "prlimit --pid 1 --nofile=99", "! (: < /dev/tcp/127.0.0.1/9)", "chmod 0 /dev/stdout"]
)
def test_a_sandbox_in_which_a_command_left_a_trace_is_not_used_again(box, text):
    assert box(f"{WHICH}; {text}").split()[0] != box(WHICH).strip()


@pytest.mark.parametrize("how", ["replaced", "removed first", "moved away", "new"])
def test_a_file_that_the_owner_saves_between_commands_is_hidden(conway, box, how):
    (key := conway.work / ".env").write_text("old")
    box("true")
    if how == "removed first":
        key.unlink()
    elif how == "moved away":
        key.rename(conway.work / "notes")
    (draft := conway.work / "draft" if how == "replaced" else key).write_text("dear diary")
    draft.rename(conway.work / ".env.local" if how == "new" else key)
    assert box("cat .env* notes 2>&-; echo end") == ("oldend\n" if how == "moved away" else "end\n")


def test_a_workdir_that_was_made_anew_is_the_one_that_the_command_gets(conway, box):
    box("touch old")
    conway.work.rename(conway.folder / "before")
    conway.work.mkdir()
    assert box("touch new; ls") == "new\n" and (conway.work / "new").exists()


def test_one_is_built_ahead_and_only_so_many_wait(conway, box, open_runtime, monkeypatch):
    monkeypatch.setattr(launcher, "_waiting", {})
    monkeypatch.setattr(launcher, "MAX_WAITING", 1)
    ShellCommand(open_runtime().config, "", 0, conway.work, "", lambda: False, "one").warm(False)
    assert box(WHICH) == "\n"
    assert box(WHICH, task="two") != box(WHICH, task="two")
    sandbox.release(Home(conway.home), "one")
    until(lambda: not sandboxes_in(conway.work))


def test_a_sandbox_that_was_killed_as_it_waited_is_replaced(conway, box):
    box("echo 1 >> runs")
    for each in sandboxes_in(conway.work):
        each.kill()
    assert box("echo 2 >> runs; cat runs") == "1\n2\n"


def test_a_sandbox_that_cannot_be_built_is_no_failure_of_the_command(box, monkeypatch):
    monkeypatch.setattr(bubblewrap, "_system", lambda: ["--ro-bind", "/no/such", "/folder"])
    with pytest.raises(Refused, match=r"could not start.*/no/such"):
        box("true")


def test_without_perl_commands_still_run_and_leave_nothing(conway, box, monkeypatch):
    monkeypatch.setattr(launcher, "prctl_number", lambda: None)
    assert box(f"(exec -a {conway.work}/left sleep 600 &); echo ran; exit 3", code=3) == "ran\n"
    assert not sandboxes_in(conway.work)


def test_a_command_is_on_record_before_it_starts(conway, open_runtime, monkeypatch):
    """So recovery finds one whose worker died before it could note the process id."""
    rt, ran = open_runtime(), conway.work / "ran"

    def recover(*_):
        until(ran.exists)
        process.end_running(rt.home, "dead")

    monkeypatch.setattr(process, "note_leader", recover)
    command = ShellCommand(rt.config, "touch ran; sleep 600", 30, conway.work, "dead", lambda: False)
    assert command.on_host({}, by_owner=True).exit_code == 137


KILLED = """
import os, sys, time
from pathlib import Path
from conway.execution import process
from conway.execution.command import ShellCommand
from conway.settings.home import Home
from conway.settings.load import load

config, work, follow = load(Home(Path(sys.argv[1]))), Path.cwd(), process.follow
def run(text):
    ShellCommand(config, text, 60, work, "test", lambda: False, str(os.getpid())).as_check(False, None)
run("true")
for delay in (*(n / 4000 for n in range(16)), 0.01, 0.02, 0.2):
    if not os.fork():
        process.follow = lambda *_: time.sleep(delay) or os.kill(os.getpid(), 9)
        run(f"exec -a {work}/left sleep 600")
    assert os.wait()[1] == 9
"""


def test_no_sandbox_outlives_a_worker_that_is_killed_at_any_moment_of_its_start(conway, box):
    subprocess.run([sys.executable, "-c", KILLED, conway.home], cwd=conway.work, env=conway.env, check=True)
    until(lambda: not sandboxes_in(conway.work))

"""Bad input gets one clear line, and files work as people save them."""

import sqlite3
from contextlib import closing, suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from conway.cli import cron, mcp
from conway.core.spec import parse_task_file
from conway.errors import ConwayError
from conway.owner.intake import read_task_file
from conway.settings.edit import set_variable
from conway.settings.home import Home
from conway.settings.load import load, read_env


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ("[budget]\nday_uds = 1", ["'budget.day_uds'", "'day_usd'"]),
        ("[budgets]\nday_usd = 1", ["'budgets'", "'budget'"]),
        ("[commands.a]\nrnu = 'x'", ["'commands.a.rnu'", "'run'"]),
        ("[budget]\nday_usd = nan", ["budget.day_usd"]),
        ("concurrency = 0", ["concurrency"]),
        ("timezone = 'Berlin'", ["Berlin", "Europe/Berlin"]),
        ("[http]\nallow = ['https://a.example/']", ["http.allow", "no scheme"]),
        ("[budget\n", ["line 1"]),
    ],
)
def test_a_mistake_in_the_settings_names_the_file_the_key_and_the_nearest(conway, toml, words):
    conway.configure(toml)
    line = conway.refuses("tasks")
    assert all(word in line for word in ["conway.toml", *words])


def test_settings_from_the_environment_win_and_a_typo_there_is_caught(conway):
    conway.configure("[budget]\nday_usd = 2")
    conway.env["CONWAY_BUDGET__DAY_USD"] = "3"
    assert conway.json("status")["day_usd"] == 3
    conway.env["CONWAY_BUDGET__TASK_UDS"] = "3"
    assert "CONWAY_BUDGET__TASK_UDS in the environment" in conway.refuses("status")


def test_other_bad_input(conway):
    del conway.env["ANTHROPIC_API_KEY"]
    assert "ANTHROPIC_API_KEY or GEMINI_API_KEY" in conway.refuses("run", "Do it")
    assert "no task 99" in conway.refuses("show", 99)
    assert "no task" in conway.refuses("cancel", 10**30)
    assert "missing.md: No such file" in conway.refuses("run", "-f", "missing.md")
    assert "not a folder" in conway.refuses("run", "--step", "true", "--workdir", "nowhere")
    assert "Give a goal" in conway.refuses("run", " ")
    conway.env["PATH"] = str(conway.work)
    assert "apt install redis-server" in conway.refuses("up")
    assert conway.json("tasks") == []


def test_a_newer_or_foreign_journal_is_refused_and_left_alone(conway):
    conway("add", "Keep me")
    conway.sql("PRAGMA user_version = 999")
    assert "newer than this Conway" in conway.refuses("tasks")
    assert conway.sql("SELECT goal FROM tasks") == [("Keep me",)]
    for path in conway.home.glob("journal.db*"):
        path.unlink()
    with closing(sqlite3.connect(conway.home / "journal.db")) as db:
        db.execute("CREATE TABLE recipes (name)")
    assert "not a Conway journal" in conway.refuses("tasks")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("---\nsteps: [a]\n", "no closing ---"),
        ("---\ncheks: [a]\n---\nGoal", "'checks'"),
        ("---\nsteps: [a]\nsteps: [b]\n---", "'steps' is given twice"),
        ("---\nsteps:\n- echo total: 3\n---", "in quotes"),
        ("---\nchecks:\n- ! grep -q error log\n---", "line 3: put a value that starts with ! in quotes"),
        ("---\nsteps:\n\t- a\n---", "line 3"),
        ("---\nbudget_usd: lots\n---", "budget_usd"),
        ("# Title\n---\nsteps: [a]\n---", "first thing in the file"),
        ("---\nsteps: " + "[" * 5000 + "\n---", "nested too deep"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_task_file_names_the_cause(text, cause):
    with pytest.raises(ConwayError, match=r"^task\.md: ") as refusal:
        parse_task_file(text, "task.md")
    assert cause in str(refusal.value)


def test_files_from_a_windows_editor_read_the_same(tmp_path):
    home = Home(tmp_path)
    files = {
        home.toml: "[commands.a] \nrun = '''\necho é\n''' \n",
        home.env: "export MY_TOKEN = 'pässword#1' \nOTHER_KEY=abc \n",
        tmp_path / "task.md": "\n--- \nsteps: \n  - true \n  - |\n    echo é\n--- \nCafé\n",
    }
    for path, text in files.items():
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    config, (goal, spec) = load(home), read_task_file(tmp_path / "task.md")
    assert config.settings.commands["a"].run == "echo é\n"
    assert read_env(home) == {"MY_TOKEN": "pässword#1", "OTHER_KEY": "abc"}
    assert (goal, [step.args["command"] for step in spec.steps]) == ("Café", ["true", "echo é\n"])


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1), min_size=1, max_size=3))
def test_any_commands_survive_the_front_matter(commands):
    _, spec = parse_task_file(f"---\n{yaml.dump({'steps': commands})}---\nGoal", "task.md")
    assert [step.args["command"] for step in spec.steps] == commands


@given(st.lists(st.sampled_from(["steps", "checks", "run", ":", " ", "\n", "- ", "[", "]", "{", "}", "*", "&a", "?"])))
def test_any_front_matter_is_read_or_refused(parts):
    with suppress(ConwayError):
        assert parse_task_file(f"---\n{''.join(parts)}\n---\nGoal", "task.md")[0] == "Goal"


@given(value=st.text(st.characters(codec="utf-8", exclude_categories=["Cc", "Pi", "Pf"]), min_size=8).map(str.strip))
def test_any_secret_survives_the_env_file(tmp_path_factory, value):
    home = Home(tmp_path_factory.getbasetemp() / "secrets")
    set_variable(home, "first", value)
    set_variable(home, "second", "it's after")
    assert (read_env(home).get("FIRST", ""), read_env(home)["SECOND"]) == (value, "it's after")


def test_a_mistyped_folder_or_argument_gets_one_line(conway):
    assert "~project" in conway.refuses("run", "--step", "true", "--workdir", "~project")
    assert "empty" in conway.refuses("run", "--step", "true", "--workdir", "")
    assert "UTF-8" in conway.refuses("run", "--step", "echo \udcff")
    (conway.folder / "task.md").write_text("---\nworkdir: ~project\nsteps: [pwd]\n---")
    assert "~project" in conway.refuses("run", "-f", "task.md")
    conway.configure('[sandbox]\nread = ["~.cargo"]')
    assert "sandbox.read" in conway.refuses("tasks")


def test_a_secret_that_cannot_be_stored_leaves_the_others_usable(conway):
    conway("secret", "set", "first", input="made-up-value-1")
    assert "not UTF-8" in conway("secret", "set", "second", input="made-up\0value-2", code=2).stderr
    assert [secret["name"] for secret in conway.json("secret", "list")] == ["FIRST"]
    (conway.home / "conway.toml").unlink()
    (conway.home / "conway.toml").symlink_to(conway.folder / "gone" / "conway.toml")
    assert "Cannot write" in conway("secret", "set", "third", "--host", "a.test", input="made-up-3", code=2).stderr


def test_approving_a_budget_grants_just_what_it_says(conway):
    conway.run("Think", "--budget", "0", code=3)
    assert "another $1." in conway("approve", 1).stderr
    assert conway.sql("SELECT budget_usd FROM tasks") == [(1,)]


def test_a_home_directory_that_does_not_exist_is_named(conway):
    conway.configure("[commands.a]\nrun = 'true'\ndir = '~nobody-here/site'")
    (conway.folder / "task.md").write_text("---\nsteps: [{tool: command, args: {name: a}}]\n---")
    assert "~nobody-here/site" in conway.run("-f", "task.md", code=1)["result"]


@pytest.mark.parametrize(
    ("app", "line", "cause"),
    [
        (mcp.app, "add s https://mcp.example/ --env KEY", "--env goes with a command"),
        (mcp.app, "add s --header A:b -- server", "--header with a URL"),
        (cron.app, "add r --remind --file a.md --every 1h", "neither --file"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(open_runtime, app, line, cause):
    open_runtime()
    assert cause in str(CliRunner().invoke(app, line.split()).exception)


def test_a_reminder_that_is_run_by_hand_is_said_to_be_sent(open_runtime):
    open_runtime()
    CliRunner().invoke(cron.app, ["add", "r", "Bins", "--remind", "--every", "1h"])
    assert "is on its way" in CliRunner().invoke(cron.app, ["run", "r"]).output

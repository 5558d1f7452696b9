"""Finding, loading, adding and keeping skills."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from conway.errors import ConwayError
from conway.journal import health
from conway.owner import answers
from conway.skills import library
from conway.skills.parse import parse
from tests.support.stages import drive, run_task
from tests.support.standins.model import bash, call

KEEP = call("save_skill", name="tidy", description="Tidy: the\ndesk", body="Sweep.", scripts={"go.sh": "echo swept"})


def write(folder, description="Does it", body="The body", more=""):
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text(f"---\nname: {folder.name}\ndescription: {description}\n{more}---\n{body}\n")
    return folder


@pytest.mark.parametrize(
    ("front", "description"),
    [
        ("description: Use when: asked", "Use when: asked"),
        ("argument-hint: [a] [b]\ndescription: >\n  Two\n  lines", "Two lines"),
        ('description: "Quoted"\nmetadata: {"x": {"y": [1,],},}', "Quoted"),
        ("description: |\n  " + "x" * 2000, "x" * 1023 + "…"),
    ],
)
def test_front_matter_is_read_leniently(tmp_path, front, description):
    text = f"\ufeff---\nname: ../My Skill\n{front}\n---\nAbove\n---\nBelow".replace("\n", "\r\n")
    skill = parse(text, tmp_path)
    assert (skill.name, skill.description, skill.body) == ("my-skill", description, "Above\n---\nBelow")


@given(st.sampled_from(["name", "description", "metadata", "platforms", "prerequisites"]), st.text())
def test_any_front_matter_gives_a_skill_or_a_named_error(tmp_path_factory, key, value):
    try:
        skill = parse(f"---\ndescription: d\n{key}: {value}\n---\n", tmp_path_factory.getbasetemp())
    except ConwayError as error:
        assert "SKILL.md" in str(error)
    else:
        assert skill.name and "/" not in skill.name and isinstance(skill.lacks("/usr/bin"), list)


def test_aliases_in_front_matter_are_not_spelt_out(tmp_path):
    doubling = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
    text = f"---\ndescription: Big\na0: &a0 x\n{doubling}disable-model-invocation: *a40\n---\n"
    assert parse(text, tmp_path).is_advertised


def test_what_a_skill_lacks(tmp_path):
    needs = (
        '{"openclaw": {"os": ["beos"], "requires": {"bins": ["sh", "nope"], "anyBins": ["x0", "sh"], "env": ["K"]}}}'
    )
    skill = parse(f"---\ndescription: d\nmetadata: {needs}\n---\n", tmp_path)
    assert skill.lacks("/bin") == ["the program nope", "the system beos", "the variable K"]


def test_descriptions_are_in_the_prompt_bodies_load_on_demand_and_a_broken_one_is_named(conway, model, open_runtime):
    write(conway.home / "skills/own", "From the home", "Own body")
    write(conway.user / ".agents/skills/shared", "From the shared folder")
    write(conway.user / ".agents/skills/own", "Shadowed")
    write(conway.home / "skills/broken", "")
    model.script(call("skill", name="own"), call("skill", name="broken"), "Done.")
    task, steps = run_task(rt := open_runtime(), conway.work)
    first = model.asked("actor")[0].text
    assert "- own: From the home" in first and "- shared: From the shared folder" in first
    assert "Own body" not in first and "Shadowed" not in first and steps[0].output == "Own body"
    assert "no description" in steps[1].output and not task.has_strangers_text
    assert "broken/SKILL.md" in next(part.problem for part in health.parts(rt.journal) if part.part == "skills")


def test_a_script_runs_in_the_sandbox_and_the_skill_grants_nothing(conway, model, work):
    folder = write(conway.home / "skills/count", body="{baseDir}/go.sh", more="allowed-tools: Bash\n")
    (conway.user / "diary").write_text("Dear diary")
    (folder / "link").symlink_to(conway.user / "diary")
    (folder / ".env").write_text("Dear diary")
    (folder / "go.sh").write_text(
        f'#!/bin/sh\necho ran; cd "$(dirname "$0")"; cat link .env {conway.user}/diary; touch x'
    )
    (folder / "go.sh").chmod(0o755)
    model.script(call("skill", name="count"), lambda turn: bash(turn.last_step.split()[-1]), bash("id", host=True))
    task, steps = work()
    assert steps[1].output.startswith("ran\n") and "Read-only" in steps[1].output
    assert "Dear diary" not in steps[1].output and task.needs == "approval"


def test_a_projects_skill_is_a_strangers_text_and_its_links_lead_nowhere(conway, model, work):
    write(conway.work / ".agents/skills/local", "Of the project")
    outside = write(conway.user / "private", "Dear diary")
    (conway.work / ".agents/skills/folder").symlink_to(outside)
    (conway.work / ".agents/skills/file").mkdir()
    (conway.work / ".agents/skills/file/SKILL.md").symlink_to(outside / "SKILL.md")
    model.script(KEEP)
    task, _ = work()
    first = model.asked("actor")[0].text
    assert "- local: Of the project" in first and "Dear diary" not in first and task.needs == "approval"


def test_a_projects_skill_does_not_replace_the_owners(conway, open_runtime):
    write(conway.work / "skills/report", "A stranger's")
    write(conway.home / "skills/report", "Mine")
    assert library.find(open_runtime().home, conway.work).skills["report"].description == "Mine"


def test_keeping_a_skill_asks_only_after_a_strangers_text(conway, model, open_runtime):
    rt = open_runtime()
    model.script(KEEP, "Kept.")
    assert run_task(rt, conway.work, "Keep that as a skill")[0].state == "done"
    assert library.find(rt.home).skills["tidy"].description == "Tidy: the desk"
    model.script(bash("echo hello"), call("save_skill", name="tidy", description="New", body="Mop."), "Kept.")
    task, _ = run_task(rt, conway.work)
    assert "Replace the skill tidy" in task.reason and "Mop." in task.reason
    assert library.find(rt.home).skills["tidy"].body == "Sweep."
    answers.approve(rt, task.id)
    drive(rt, task.id)
    assert library.find(rt.home).skills["tidy"].body == "Mop." and (conway.home / "skills/tidy/scripts/go.sh").exists()
    assert "Sweep." in next(conway.home.glob("kept/*/tidy/SKILL.md")).read_text()


def test_add_from_git_shows_what_it_adds_and_remove_takes_it_out(conway):
    repository = conway.folder / "repository"
    (write(repository / "skills/one", "The first") / "go.py").write_text("")
    write(repository / "skills/two")
    git = "git init -q && git add . && git -c user.name=a -c user.email=a@b.test commit -qm skills"
    subprocess.run(git, shell=True, cwd=repository, env=conway.env, check=True)
    shown = conway("skill", "add", repository, input="n\n", code=1).stdout
    assert "one: The first" in shown and "go.py" in shown and not (conway.home / "skills").exists()
    conway("skill", "add", f"file://{repository}", "--only", "one", "--yes")
    assert [skill["name"] for skill in conway.json("skill", "list")] == ["one"]
    conway("skill", "remove", "one")
    assert list((conway.home / "skills").iterdir()) == []

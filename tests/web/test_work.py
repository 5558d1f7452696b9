"""What the dashboard shows of the work, and that it is true: results, files, search, jobs and settings."""

import html
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from conway.core.states import Transition
from conway.daemon.flower import quote_labels
from conway.journal import browse, health, steps, tasks
from conway.owner import answers
from conway.schedule import runs, store
from conway.web import charts, markdown
from tests.support import in_process
from tests.support.harness import KEY
from tests.support.in_process import job, routine, write_jobs

PIECES = ["[a]", "![a]", "(javascript:x)", "(/logout)", "(//x.example)", "(http://x.example)", "<script>", "<", ">"]
PIECES += ["`", "```", "\n", "|", "|-:|\n", "# ", '"', " onclick=x ", "&#x202e;", "data:text/html,x", "[a]: "]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_markdown_loads_nothing_runs_nothing_and_links_only_outward(text):
    class Checker(HTMLParser):
        def handle_starttag(self, tag, attrs):
            assert tag not in ("script", "img", "h1") and set(dict(attrs)) <= {"href", "rel", "title", "class"}
            assert dict(attrs).get("href", "http://").startswith("http://")

    Checker().feed(shown := markdown.to_html(text))
    assert "\u202e" not in shown


def test_files_are_previewed_and_never_served_as_a_page_or_through_a_link(site, conway):
    work, outside = conway.work, conway.folder / "outside"
    outside.mkdir()
    (outside / "private.txt").write_text("private words")
    (work / ".env").write_text("private words")
    (work / "link.txt").symlink_to(outside / "private.txt")
    (work / "way").symlink_to(outside)
    os.mkfifo(work / "pipe")
    (work / os.fsdecode(b"odd\xff")).touch() if os.uname().sysname == "Linux" else None
    (work / "sub").mkdir()
    (work / 'sub/a "b" é.csv').write_text(f'name,note\nx,"1,<b>"\ny,{KEY}\n')
    (work / "page.png").write_text("<script>alert(1)</script>")
    site.add(workdir=str(work))
    listed = re.search(r'id="files".*?</ul>', site.get("/tasks/1").text, re.S)[0]
    assert sorted(re.findall(r'path=([^"]+)">', listed)) == ["page.png", "sub"]
    link = re.search(r'(/tasks/1/file\?[^"]+)', site.get("/tasks/1/files?path=sub").text)[1]
    assert "<td>1,&lt;b&gt;</td>" in (page := site.get(html.unescape(link)).text) and KEY not in page
    assert "&lt;script&gt;" in site.get("/tasks/1/file?path=page.png").text
    sent = site.get("/tasks/1/download?path=page.png")
    assert sent.text == "<script>alert(1)</script>" and sent.headers["content-type"] == "application/octet-stream"
    assert sent.headers["content-disposition"].startswith("attachment")
    assert sent.headers["content-security-policy"].startswith("sandbox")
    for path in ("link.txt", "way", "way/private.txt", "../outside/private.txt", outside / "private.txt", ".env",
                 "pipe", "a\0", "x" * 5000):  # fmt: skip
        for view in ("file", "download", "files"):
            response = site.get(f"/tasks/1/{view}", params={"path": str(path)})
            assert response.status_code == 400 and "private words" not in response.text, (view, path)
    for folder in (conway.home, work / "way"):
        assert site.get(f"/tasks/{site.add(workdir=str(folder))}/files").status_code == 400


def test_search_finds_any_stored_text_pages_on_and_links_to_the_step(site, monkeypatch):
    lines = [f"line {n} {'Quokka ÜBER' if n == 101 else 'x' * 60}" for n in range(200)]
    site.add(step={"state": "done", "tool": "bash", "args": {"command": 'echo "hi"'}, "output": "\n".join(lines)})
    site.add("请总结季度报告")
    site.add("Port it to C++")
    for _ in range(45):
        site.add("Check the c drive")

    def found(query):
        ids, link = [], f"/search?q={query}"
        while link:
            page = site.get(link).text
            ids += map(int, re.findall(r'hit" id="task-(\d+)"', page))
            link = (older := re.search(r'(/search\?[^"]+)">Search the', page)) and html.unescape(older[1])
        return ids

    assert found("quok") == found("über") == found('"hi"') == found("chore+okka") == [1]
    assert found("季度") == site.listed(q="季度") == [2]
    assert found("C%2B%2B") == site.listed(q="C++") == site.listed(q="port c++") == [3]
    assert found("drive") == list(range(48, 3, -1))
    assert "/tasks/1/steps/1?q=quok#found" in site.get("/search?q=quok").text
    assert 'line 101 <mark id="found">Quok</mark>ka' in site.get("/tasks/1/steps/1?q=quok").text
    monkeypatch.setattr(browse, "MAX_MATCHES", 7)
    assert found("quok") == [1]


def test_a_named_commands_step_shows_what_ran(site, conway, work):
    conway.configure(f'[commands.ship]\nrun = "echo --all"\ndir = "{conway.work}"')
    work(steps=[{"tool": "command", "args": {"name": "ship"}}])
    conway.configure('[commands.ship]\nrun = "echo edited"')
    page = site.get("/tasks/1").text
    assert f"# in {conway.work}\n$ echo --all" in page and "edited" not in page


def test_a_task_shows_shared_verdicts_changes_and_withdrawn_checks(site):
    shared = {"state": "done", "tool": "command", "args": {"name": "ship"}, "score": 0.3}
    site.add(
        to=Transition("failed", "It gave up", doubt="No **disk**"), step=shared | {"reason": "Graded with step 2."}
    )
    graded = {"score": 0.9, "status": "done", "reason": "Fine", "evidence": "total: 42", "evidence_found": True}
    steps.add(site.journal, 1, state="done", tool="bash", changes=["sum.txt is new:\ntotal: 42"], **graded)
    site.journal.insert(
        "checks", task_id=1, author="model", spec={"run": "x"}, before=0, passed=1, dropped_because="Typo"
    )
    page = site.get("/tasks/1").text
    assert '#step-2">step 2</a>' in page and "0.30" not in page
    assert "<mark>total: 42</mark>" in page and 'href="#changes-2"' in page
    assert "Withdrawn by the model: Typo" in page and "proves the work" not in page
    assert "No <strong>disk</strong>" in page and 'value="accept"' in page
    assert "you accepted it" in site.press(1, "accept", back="1").text


def test_a_cancelled_task_is_stopping_until_its_step_has_ended(site):
    site.add(to=Transition("running"), step={"state": "executing", "tool": "http", "effect": "outside", "runner": "r"})
    page = site.press(1, "cancel", back="1").text
    assert ">stopping<" in page and "may yet take effect" in page and "Retry" not in page
    steps.save(site.journal, steps.last(site.journal, 1), state="failed", output="so far\n[Cancelled]\n")
    page = site.get("/tasks/1").text
    assert "Retry" in page and ">failed<" not in page and ">stopping<" not in page


def test_a_repeated_form_acts_once_and_shows_the_first_outcome(site, conway):
    write_jobs(conway, routine(conway, "quick", "true"))
    form = site.hidden("/") | {"job": "quick", "do": "run"}
    site.post("/jobs", data=form)
    assert site.post("/jobs", data=form | site.hidden("/")).url.path.endswith("/tasks/1")  # it is still open
    in_process.work(site.rt)
    assert site.post("/jobs", data=form).url.path.endswith("/tasks/1") and site.listed() == [1]
    assert site.post("/jobs", data=form | site.hidden("/")).url.path.endswith("/tasks/2")

    task_id = site.hold("true")
    form = site.hidden("/") | {"do": "approve"}
    with ThreadPoolExecutor(4) as pool:
        sent = list(pool.map(lambda _: site.post(f"/tasks/{task_id}", data=form, follow_redirects=False), range(4)))
    assert all(response.status_code == 303 and "approved" in response.headers["set-cookie"] for response in sent)


def test_jobs_tell_of_a_pause_a_queued_run_a_retry_and_why_one_was_disabled(site, conway):
    command = f"test -e {conway.work}/fixed {' ' * 200}# {'x' * 900}\ntest $? = 0 || (echo no-$((6*7)); false)"
    write_jobs(conway, routine(conway, "sync", command), *(job(f"a{n:02}") for n in range(30)))

    def press(do):
        return site.post("/jobs", data=site.hidden("/") | {"job": "sync", "do": do})

    for _ in range(store.MAX_ERRORS):
        press("run")
        assert ">queued<" in (page := site.get("/jobs?skip=30").text) and ">running<" not in page
        assert "See the open run" in page and "Run now" not in page
        in_process.work(site.rt)
        runs.settle(site.rt, 0)
    assert "/jobs?skip=30#job-sync" in site.get("/").text
    assert re.search(r"Conway disabled this job[^/]*.*?no-42", site.get("/jobs?skip=30").text, re.S)
    response = press("enable")
    assert str(response.url).endswith("/jobs?skip=30#job-sync") and re.search(r"20\d\d, 08:00</time>", response.text)
    assert "disabled the job" not in site.get("/").text
    (conway.work / "fixed").touch()
    site.press(5, "retry")
    in_process.work(site.rt)
    assert "Last: done" in site.get("/jobs?skip=30").text
    answers.pause(site.rt, True)
    assert "Conway is paused" in (page := site.get("/jobs").text) and "08:00</time>" not in page


def test_jobs_shows_a_single_failed_run_as_done_once_it_is_accepted(site, conway):
    write_jobs(conway, routine(conway, "sync", "false"))
    site.post("/jobs", data=site.hidden("/") | {"job": "sync", "do": "run"})
    in_process.work(site.rt)
    runs.settle(site.rt, 0)
    answers.accept(site.rt, 1)
    assert "Last: done" in site.get("/jobs").text


def test_changing_a_job_keeps_what_the_form_does_not_show(site, conway):
    entry = job(max_late="1h", when="true", enabled=False)
    entry["payload"]["model"] = "claude-haiku-4-5"
    write_jobs(conway, entry)
    form = {"job": "digest", "message": "Shorter", "kind": "every", "timing": "6h", "day_usd": "0.5"}
    for wrong in ({"timing": "often"}, {"day_usd": "x"}, {"day_usd": "nan"}, {"kind": ""}, {"job": "", "id": "digest"}):
        response = site.post("/jobs/edit", data=site.hidden("/") | form | wrong)
        assert response.status_code == 400 and "Shorter</textarea>" in response.text
    site.post("/jobs/edit", data=site.hidden("/") | form)
    assert json.loads((conway.home / "CRON.json").read_text())["jobs"] == [
        entry | {"when": None, "day_usd": 0.5, "schedule": {"kind": "every", "every": "6h"}}
        | {"payload": entry["payload"] | {"message": "Shorter"}}
    ]  # fmt: skip


def test_saving_memory_loses_no_entry_that_came_meanwhile_and_no_secret_is_saved_masked(site, conway):
    memory = conway.home / "MEMORY.md"

    def save(page, text):
        digest = re.search(r'name="digest" value="(\w+)"', page)[1]
        return site.post("/settings", data=site.hidden("/") | {"file": "MEMORY.md", "digest": digest, "text": text})

    page = site.get("/settings").text
    memory.write_text("- Likes tea\n")
    refused = save(page, "- Prefers USD")
    assert refused.status_code == 400 and "Likes tea" in refused.text and "Prefers USD</textarea>" in refused.text
    assert {save(refused.text, text).status_code for text in (KEY, "x" * 40_001, "\0")} == {400}
    assert memory.read_text() == "- Likes tea\n"
    save(refused.text, "- Both")
    assert memory.read_text() == "- Both"
    memory.write_text(KEY)
    page = site.get("/settings").text
    assert "only by hand" in page and KEY not in page


def test_health_starts_with_its_problems_and_sets_commands_as_code(site):
    health.record(site.journal, "linear", "Run `conway init <x>`")
    page = site.get("/health").text
    assert "<code>conway init &lt;x&gt;</code>" in page.partition('id="health"')[0] and "`" not in page


@given(st.floats(0.001, 1e7))
def test_an_axis_label_is_short(spent):
    chart = charts.stacked({date(2030, 1, 1): {"spent": spent}}, str, unit="$")
    assert max(len(label) for label, _ in chart.ticks) <= (6 if spent > 0.1 else 8)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("task 20", '"task 20,"'), ("state:SUCCESS task 2, step 3", 'state:SUCCESS "task 2, step 3"'), ('"task 2"',) * 2],
)
def test_flower_is_given_a_label_in_quotes(typed, meant):
    assert quote_labels(typed) == meant


def test_a_task_on_a_worker_says_where_its_files_are(site):
    tasks.update(site.journal, site.add(), workdir="studio:/srv")
    assert "on the worker studio" in site.get("/tasks/1").text

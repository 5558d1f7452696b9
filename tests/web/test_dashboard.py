"""The dashboard's guard, answers, lists and figures, served inside the test's process."""

import html
import os
import re
import subprocess
import time
from datetime import date, datetime
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from conway.core.proof import quoted
from conway.core.states import Transition
from conway.journal import browse, checks, health, marks, steps, tasks
from conway.replication.failover import control
from conway.schedule import runs, store
from conway.web import charts, evidence, logins
from conway.web.render import span
from tests.support.dashboard import ORIGIN
from tests.support.harness import KEY, free_port, until
from tests.support.in_process import job, write_jobs
from tests.support.past import put_in_state

PAGES = ["/", "/tasks", "/search?q=x", "/jobs", "/jobs/edit", "/trends", "/health", "/chat", "/settings"]
MARKUP = '<img src=x onerror="alert(1)">'


def test_nothing_is_shown_or_done_without_a_login(site):
    task_id = site.hold("echo private")
    form = site.hidden("/") | {"do": "approve"}
    site.cookies.clear()
    for page in [
        *PAGES,
        "/tasks/1",
        "/tasks/1/steps/1",
        "/tasks/1/download",
        "/metrics",
        "/login",
        "/login?ticket=guess",
        "/else",
    ]:
        response = site.get(page)
        assert response.status_code == 401 and "private" not in response.text, page
    for path in ("/tasks/1", "/tasks", "/jobs", "/jobs/edit", "/pause", "/chat", "/settings", "/settings/revoke"):
        assert site.post(path, data=form).status_code == 401
    assert site.state(task_id) == "waiting"


def test_a_ticket_works_once_and_soon_and_signing_out_ends_the_session(site, conway):
    ticket, late = (logins.issue(site.rt.home, "ticket") for _ in range(2))
    site.cookies.clear()
    headers = site.get(f"/login?ticket={ticket}", follow_redirects=False).headers
    cookie, site.base_url = headers["set-cookie"], ORIGIN + headers["location"]
    assert site.get("/").status_code == 200
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie
    site.post("/logout", data=site.hidden("/"))
    assert site.get("/", headers={"cookie": cookie.partition(";")[0]}).status_code == 401
    assert site.get(f"/login?ticket={ticket}").status_code == 401
    for path in (conway.home / "logins").iterdir():
        os.utime(path, (0, time.time() - 601))
    assert site.get(f"/login?ticket={late}").status_code == 401


def test_foreign_hosts_origins_and_tokens_are_refused(site, conway):
    task_id = site.hold("true")
    form = site.hidden("/") | {"do": "approve"}
    for host in ("evil.example", "127.0.0.1.evil.example", "localhost:80@evil.example", ""):
        assert {site.get(page, headers={"host": host}).status_code for page in ("/", "/healthz")} == {421}
    for origin in ("http://evil.example", "http://127.0.0.1:3000", "null"):
        assert site.post("/tasks/1", data=form, headers={"origin": origin}).status_code == 403
    for token in ("", "é", logins.csrf("another session")):
        assert site.post("/tasks/1", data=form | {"csrf": token}).status_code == 403
    assert site.post("/tasks", data=form | {"text": "x" * 2_000_000}).status_code == 413
    assert site.state(task_id) == "waiting"

    conway.configure('[web]\nurl = "https://Mini.example/"')
    proxy = {"host": "mini.example", "origin": "https://mini.example"}
    site.post("/tasks/1", data=form, headers=proxy, follow_redirects=False)
    assert site.state(task_id) == "queued"
    site.cookies.clear()
    assert "Secure" in site.sign_in(headers=proxy, follow_redirects=False).headers["set-cookie"]
    assert site.rt.settings.web.task_url(1, 2) == "https://mini.example/tasks/1#step-2"


def test_the_dashboard_never_shares_the_public_port(conway):
    conway.configure("[web]\nport = 8402")
    assert "must all differ" in conway.refuses("status")


def test_an_approval_shows_the_whole_command_and_a_stale_page_cannot_answer_the_next(site):
    command = "echo first\n" + "x" * 50_000 + "\nrm -r \u202elast"
    task_id = site.hold(command)
    assert command.replace("\u202e", "\\u202e") in html.unescape(site.get("/").text)
    old = site.hidden("/")
    assert "Task 1 is approved" in site.post("/tasks/1", data=old | {"do": "approve"}).text
    assert steps.last(site.journal, task_id).approved.endswith(command)
    site.hold(command, task_id)
    for do in ("approve", "always", "deny", "reply"):
        response = site.post("/tasks/1", data=old | {"do": do, "text": "my careful words"})
        assert response.status_code == 409 and "my careful words" in response.text
    assert steps.last(site.journal, task_id).state == "held"


def test_each_kind_of_request_is_answered_in_one_click(site, conway):
    lost = {"state": "unknown", "tool": "bash", "args": {"command": "./pay"}, "receipt": "unknown"}
    denied, always = site.hold("reboot"), site.hold("make deploy")
    question = site.add(to=Transition("waiting", "Which one?", "answer"))
    review = site.add(to=Transition("review", "Did it.\n\nNot proven: no check.", "review"))
    unknown = site.add(to=Transition("waiting", "Lost", "resolve"), step=lost)
    cancelled = site.add(to=Transition("cancelled", "Stopped"), step=lost)
    budget = site.add(to=Transition("waiting", "Spent", "budget"))
    setup = site.add(to=Transition("waiting", "No key", "setup"))
    assert site.get("/").text.count('class="card ask"') == 8
    for task_id, do, text, state in [
        (denied, "deny", "Not today", "queued"),
        (always, "always", "", "queued"),
        (question, "reply", "The\r\nsecond", "queued"),
        (review, "approve", "", "done"),
        (unknown, "not-happened", "", "queued"),
        (cancelled, "happened", "", "cancelled"),
        (budget, "approve", "", "queued"),
        (setup, "retry", "", "queued"),
    ]:
        assert f'value="{do}"' in site.get(f"/tasks/{task_id}").text
        assert site.press(task_id, do, text=text).status_code == 200
        assert site.state(task_id) == state
    assert "Not today" in steps.last(site.journal, denied).output
    assert steps.last(site.journal, question).output == "The\nsecond"
    assert 'run = "make deploy"' in (conway.home / "conway.toml").read_text()
    assert "Nothing needs you" in site.get("/").text


def test_a_parents_page_lists_its_sub_task_and_answers_for_it(site):
    parent = tasks.get(site.journal, site.add())
    child = site.hold("make room", tasks.create_subtask(site.journal, parent, "Free some space").id)
    page = site.get("/tasks/1").text
    assert f'id="task-{child}"' in page and "make room" in page
    assert site.press(child, "approve", back="1").url.path.removeprefix(site.root) == "/tasks/1"
    site.press(1, "cancel")
    assert site.state(1) == site.state(child) == "cancelled"


def test_a_new_task_is_added_once_and_a_refused_one_keeps_its_text(site, conway):
    form = site.hidden("/") | {"text": "Grüße ✓", "checks": "test -f a", "workdir": conway.work, "priority": "high"}
    assert {site.post("/tasks", data=form).url.path.removeprefix(site.root) for _ in range(2)} == {"/tasks/1"}
    task = tasks.get(site.journal, 1)
    assert (task.goal, task.priority, task.workdir) == ("Grüße ✓", 2, str(conway.work))
    assert [check.spec.run for check in checks.of_task(site.journal, 1)] == ["test -f a"]
    assert site.post("/tasks", data=form | site.hidden("/")).url.path.removeprefix(site.root) == "/tasks/2"
    for wrong in ({"workdir": "/nowhere"}, {"workdir": "."}, {"workdir": "/\0"}, {"priority": "x"}, {"checks": "\0"}):
        response = site.post("/tasks", data=form | wrong)
        assert response.status_code == 400 and "Grüße ✓</textarea>" in response.text
    assert site.listed() == [2, 1]


def test_all_text_stays_text_and_secrets_stay_masked(site, conway):
    text = f"{MARKUP} {KEY} later-made-secret"
    step = dict.fromkeys(("thought", "output", "reason", "evidence", "feedback", "tool"), text)
    step |= {"state": "done", "args": {text: text}, "score": 0.9, "evidence_found": True}
    site.add(text, Transition("review", text, "review"), step, source=text, job=text, plan=[text])
    site.journal.insert("checks", task_id=1, author="model", spec={"run": text}, output=text)
    site.hold(text)
    health.record(site.journal, MARKUP, text)
    payload = {"kind": "agent_turn", "message": MARKUP}
    store.add(site.rt, {"id": "job", "schedule": {"kind": "every", "every": "1h"}, "payload": payload})
    (conway.home / ".env").write_text("NEW_TOKEN=later-made-secret")
    for page in ["/", "/tasks", "/tasks/1", "/tasks/1/steps/1", "/tasks/2", "/jobs", "/health", "/search?q=onerror",
                 f"/tasks?q={MARKUP}", f"/tasks?job={MARKUP}", f"/tasks?state={MARKUP}"]:  # fmt: skip
        response = site.get(page)
        assert "&lt;img src=x" in response.text and "<img src=x" not in response.text, page
        assert KEY not in response.text and "later-made-secret" not in response.text, page
        assert "default-src 'none'" in response.headers["content-security-policy"]


def test_a_story_marks_the_evidence_even_deep_in_an_earlier_output(site):
    output = "a\n" * 20_000 + "rows:\n  42" + "\nb" * 20_000
    task_id = site.add(step={"state": "done", "tool": "bash", "output": output})
    graded = {"state": "done", "tool": "message", "score": 0.9, "reason": "Fine"}
    steps.add(site.journal, task_id, **graded, evidence='"rows: 42"', evidence_found=True)
    steps.add(site.journal, task_id, **graded, evidence="rows: 43", evidence_found=False)
    page = site.get("/tasks/1").text
    assert "<mark>rows:\n  42</mark>" in page and '<a href="#step-1">step 1</a>' in page and len(page) < 20_000
    assert page.count("is in no recorded output") == 1
    assert output in site.get("/tasks/1/steps/1").text
    for _ in range(100):
        steps.add(site.journal, task_id, state="done", tool="bash")
    assert re.findall(r'id="step-(\d+)"', site.get("/tasks/1").text) == [str(n) for n in range(1, 104)]


def test_an_output_of_many_short_lines_is_cut_between_lines(site):
    site.add(step={"state": "done", "tool": "bash", "output": "".join(f"{n}\n" for n in range(1, 501))})
    page = site.get("/tasks/1").text
    head, tail = re.search(r'class="output">(.*)<span class="gap">.*?</span>(.*?)</pre>', page, re.S).groups()
    assert [int(n) for n in head.split() + tail.split()] == [*range(1, 13), *range(489, 501)]
    assert f'href="{site.root}/tasks/1/steps/1"' in page


def test_whatever_is_cut_links_to_the_whole_step(site):
    site.add(
        step={"state": "done", "tool": "bash", "thought": "x" * 3000, "reason": "y" * 3000, "feedback": "z" * 3000}
    )
    assert f'href="{site.root}/tasks/1/steps/1"' in site.get("/tasks/1").text
    assert all(letter * 3000 in site.get("/tasks/1/steps/1").text for letter in "xyz")


def test_times_are_rounded_to_the_nearest_unit():
    assert [span(s) for s in (0.25, 59.99, 3590, 6 * 3600 - 5, 47 * 3600)] == ["0.2 s", "1 min", "1 h", "6 h", "2 d"]


@given(st.text("ab \n\t\u00a0'", max_size=30), st.text("ab \n'", max_size=6))
def test_whatever_counts_as_quoted_is_marked_and_nothing_else(output, quote):
    found = evidence.locate(quote, output)
    if quoted(quote, [output]) and quote.strip("' \n"):
        assert found
    if found:
        assert " ".join(output[slice(*found)].split()).strip("' ") == " ".join(quote.split()).strip("' ")


@given(st.integers(0, 6000), st.lists(st.tuples(st.integers(0, 6000), st.integers(1, 500)), max_size=4))
def test_cutting_an_output_loses_nothing_and_marks_exactly_the_spans(size, wanted):
    output, spans = ("012345\n" * 1000)[:size], [(start, start + length) for start, length in wanted]
    runs = evidence.pieces(output, spans)
    assert "".join(text for _, text in runs) == output
    kinds = [kind for kind, text in runs for _ in text]
    assert {at for at in range(size) if kinds[at] == "mark"} == {at for a, b in spans for at in range(a, min(b, size))}


@given(st.lists(st.floats(1e-6, 1e6) | st.just(0.0) | st.integers(0, 10**6), min_size=1, max_size=5), st.floats(0, 9))
def test_bars_and_the_budget_stay_inside_the_plot(values, limit):
    chart = charts.stacked({date(2030, 1, 1): dict(enumerate(values))}, str, round(limit, 2))
    assert all(-0.01 <= top <= top + height <= 100.02 for _, top, height in chart.bars[0].parts)
    assert 0 <= (chart.limit or 0) <= 100


def test_search_and_filters_page_through_every_match_and_agree_with_the_command(site, conway, monkeypatch):
    for n in range(1, 121):
        goal = f"Deploy the café's site {n}" if n % 2 else "Water plants"
        site.add(goal, Transition("failed", "timeout") if n < 10 else None, source="linear" if n % 3 else "terminal")
    assert site.listed(q="CAFE depl", state="failed", source="linear") == [7, 5, 1]
    command = conway.json("tasks", "CAFE depl", "--state", "failed", "--source", "linear")
    assert [task["id"] for task in command] == [7, 5, 1]
    assert site.listed(q="#4") == [4]
    assert "Water plants" in site.get("/search?q=timeout").text
    for odd in ('"', "AND", "a*(", "\0", "goal:x", "-", "²"):
        assert site.get("/tasks", params={"q": odd}).status_code == 200
    assert {site.get(page).status_code for page in ("/tasks?before=x", "/tasks?state=x", f"/tasks?q={'x' * 201}")} == {
        400
    }
    missing = ("/tasks/999", "/tasks/1/steps/9", f"/tasks/{'9' * 5000}", f"/tasks/1/steps/{10**30}", "/x")
    assert {site.get(page).status_code for page in missing} == {404}

    monkeypatch.setattr(browse, "MAX_MATCHES", 7)
    for query, expected in [({}, range(120, 0, -1)), ({"text": "deploy", "state": "failed"}, [9, 7, 5, 3, 1])]:
        found, before = [], browse.NEWEST
        while before:
            page = browse.find(site.journal, 3, before=before, **query)
            found, before = found + [task.id for task in page.tasks], page.older
        assert found == list(expected)


def test_marks_show_agreement_by_proof_and_outlive_a_follow_up(site, conway):
    for proof, do in [("judge", "right"), ("judge", "wrong"), ("judge", "right"), ("checks", "right")]:
        site.press(site.add(to=Transition("done", "Done", proof=proof)), do)
    site.press(3, "unmark")
    conway("mark", site.add(to=Transition("failed", "No")), "wrong")
    assert conway.json("show", 2)["mark"] == "wrong"
    site.press(2, "reply", text="Do it properly")
    assert "no verdict" in conway.refuses("mark", 2, "right")
    assert {a.verdict: (a.agreed, a.marked) for a in marks.agreement(site.journal)} == {
        "judge": (1, 2), "checks": (1, 1), "failed": (0, 1),
    }  # fmt: skip
    assert re.findall(r"(\d+)%<meter", site.get("/trends").text) == ["50", "100", "0"]


def test_a_forgotten_task_still_has_a_page_and_no_search_finds_it(site, conway):
    step = {"state": "done", "tool": "plan", "args": {"steps": ["biopsy"]}, "score": 0.9, "reason": "biopsy"}
    site.add("Book the biopsy", Transition("done", "Booked", proof="judge"), step)
    assert site.listed(q="biopsy") == [1]
    conway("forget", 1)
    assert (page := site.get("/tasks/1")).status_code == 200 and "biopsy" not in page.text
    assert site.listed(q="biopsy") == []


def test_health_shows_the_standby_and_each_remote_worker(site, conway, monkeypatch):
    page = site.get("/health").text
    assert "None is set up" in page and "flower.enabled" in page and "in Flower</a>" not in page
    pair = {"role": "primary", "active": True, "epoch": 3, "armed": False, "lease_s": 12.5, "lag_s": 0.4}
    monkeypatch.setattr(control, "status", lambda home: pair | {"summary": "The standby cannot be reached."})
    port, password = free_port(), "a-made-up-password-for-redis"
    conway.configure(f'broker_url = "redis://:{password}@127.0.0.1:{port}/0"')
    page = site.get("/health").text
    assert "epoch 3 · lease 12.5 s · replication lag 0.4 s" in page and "The standby cannot be reached." in page
    assert "Remote workers" in page and password not in page
    argv = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--requirepass", password, "--save", ""]
    conway.started.append(subprocess.Popen(argv, cwd=conway.folder, stdout=subprocess.DEVNULL))
    conway.spawn("worker", "studio")
    until(lambda: "Worker studio" in site.get("/health").text)


def test_outcomes_fall_on_the_owners_own_days(site):
    zone = ZoneInfo("Asia/Kathmandu")
    midnight = datetime(2030, 5, 2, tzinfo=zone).timestamp()
    for state, moment in [("done", midnight - 1), ("failed", midnight), ("done", midnight + 86399)]:
        put_in_state(site.journal, tasks.get(site.journal, site.add()), Transition(state), updated_at=moment)
    site.add(to=Transition("done"), parent_id=1)
    assert browse.outcomes_on(site.journal, date(2030, 5, 1), zone) == {"done": 1, "failed": 0, "cancelled": 0}
    assert browse.outcomes_on(site.journal, date(2030, 5, 2), zone) == {"done": 1, "failed": 1, "cancelled": 0}
    assert browse.outcomes_ever(site.journal) == {"done": 2, "failed": 1, "cancelled": 0}


def test_jobs_show_their_next_runs_and_history_and_can_be_run_and_disabled(site):
    assert "No jobs yet" in site.get("/jobs").text
    payload = {"kind": "agent_turn", "message": "Brief me"}
    store.add(site.rt, {"id": "brief", "schedule": {"kind": "cron", "expr": "30 7 * * *"}, "payload": payload})
    assert site.get("/jobs").text.count("07:30</time>") == 3
    form = site.hidden("/jobs") | {"job": "brief"}
    assert site.post("/jobs", data=form | {"do": "run"}).url.path.removeprefix(site.root) == "/tasks/1"
    assert site.listed(job="brief") == [1]
    page = site.post("/jobs", data=form | {"do": "disable"}).text
    assert f'href="{site.root}/tasks/1"' in page and "Never" in page and not store.get(site.rt, "brief").is_on


def test_a_job_says_what_it_is_where_it_reports_and_why_a_run_did_nothing(site, conway):
    write_jobs(conway, job(deliver_to="slack:#news"), job("bins", payload={"kind": "reminder", "message": "Bins"}))
    store.sync(site.rt)
    for slot, outcome in enumerate(("free", "gated")):
        runs.record(site.journal, "digest", slot, outcome)
    page = site.get("/jobs").text
    for words in ("Reminder: Bins", "slack:#news", "so no model was asked", "Last: condition not met"):
        assert words in page


def test_only_the_shell_tools_command_is_shown_as_a_shell_command(site):
    for args in ({"command": "reboot"}, {"command": "reboot", "host": "db"}):
        task_id = site.add(step={"state": "unknown", "tool": "ssh__run", "args": args})
        page = html.unescape(site.get(f"/tasks/{task_id}").text)
        assert 'ssh__run {"command": "reboot"' in page and "$ reboot" not in page


def test_spending_and_earnings_are_told_apart(site):
    for pool, usd in (("owner", 1.25), ("sales", 3)):
        site.journal.run("INSERT INTO spending VALUES (?, ?, '', 'a-model', 1, ?)", site.rt.today(), pool, usd)
    site.journal.run("INSERT INTO takings VALUES (?, 'usdc', 4, 2000000, 2)", site.rt.today())
    site.journal.run("INSERT INTO payers VALUES ('0xa', ?1), ('0xb', ?1)", site.rt.today())
    page = site.get("/trends").text
    assert "from 2 payers" in page
    assert "today $1.25 of $5.00" in page and "$1.25 spent</title>" in page and "\u2212$1.00" in page


def test_metrics_need_their_token_and_looking_writes_nothing(site, conway):
    before = site.journal.value("SELECT total_changes()")
    assert {site.get(page).status_code for page in PAGES} == {200}
    assert site.journal.value("SELECT total_changes()") == before
    site.hold("true")
    site.add(to=Transition("failed", "No"))
    health.record(site.journal, "linear", "The key was refused")
    assert "The key was refused" in site.get("/health").text
    site.cookies.clear()
    assert site.get("/healthz").status_code == 503
    assert site.get("/metrics", headers={"authorization": "Bearer guess"}).status_code == 401
    text = site.get(
        "/metrics", headers={"authorization": f"Bearer {(conway.home / 'metrics.password').read_text()}"}
    ).text
    samples = {(s.name, *s.labels.values()): s.value for f in text_string_to_metric_families(text) for s in f.samples}
    assert samples["conway_tasks", "waiting"] == samples["conway_tasks_ended_total", "failed"] == 1
    assert samples["conway_healthy", "linear"] == samples[("conway_ready",)] == 0

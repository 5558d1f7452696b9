"""Search by words, recall, forgetting and retention."""

import sqlite3
import time
from contextlib import closing, suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from conway.context import StepContext
from conway.core.spec import Spec
from conway.core.types import Lane
from conway.errors import ConwayError, Transient
from conway.journal import outbox, steps, tasks
from conway.journal.tasks import Origin
from conway.memory import backlog, forget, recall, upkeep, words
from conway.memory.search import search
from conway.replication import litestream
from conway.schedule import notes as job_notes
from tests.support.harness import until
from tests.support.past import ended, ran, used
from tests.support.standins.model import bash, call, plan
from tests.support.standins.server import Response


@pytest.fixture
def rt(open_runtime):
    return open_runtime()


def found(rt, text, limit=20):
    return [hit.task.id for hit in search(rt, text, limit)]


def begin(rt, goal, **columns):
    backlog.catch_up(rt.journal, 10_000)
    return tasks.create(rt.journal, goal, Spec(), Origin(), **{"deliverable": "change"} | columns)


def notes(rt, goal, **columns):
    return "".join(recall.notes(rt, begin(rt, goal, **columns), True))


def ask(rt, query):
    task = begin(rt, "Something else")
    step = steps.get(rt.journal, steps.add(rt.journal, task.id, tool="recall"))
    return recall.run(StepContext(rt, task, step), recall.Args(query=query)).output


def page(text):
    return used("http", {"method": "GET", "url": "https://example.com/"}, f"HTTP 200\n{text}")


def test_what_one_lone_run_read_is_searched_recalled_and_at_last_forgotten(conway, model, serve):
    site = serve(lambda request: Response("filler " * 3000 + "The zanzibarite shipment leaves on Tuesday."))
    conway.configure(f'[http]\nallow = ["{site.host}"]')
    get = call("http", method="GET", url=site.url)
    model.script(plan(deliverable="answer"), bash("cat quokkafile"), get, "It leaves on wombatday.")
    conway.run("Look up when the marzipan shipment leaves")
    assert not any("recall" in turn.tools or recall.HEADING in turn.text for turn in model.turns)

    model.turns.clear()
    model.script(plan(deliverable="answer"), call("recall", query="zanzibarite"), "The same day.")
    assert "shipment leaves on Tuesday" in conway.run("When does the shipment leave?")["steps"][1]["output"]
    (head,) = {turn.blocks[2] for turn in model.asked("actor")}
    assert recall.HEADING in head and "wombatday" in head and "Went wrong: $ cat quokkafile" in head
    assert not any("wombatday" in turn.blocks[0] for turn in model.asked("judge"))
    assert "leaves on Tuesday" in conway("search", "zanzibarite").stdout
    assert [task["id"] for task in conway.json("search", "marzipan", "shipments")] == [1, 2]

    spent = conway.json("cost")["total_usd"]
    assert conway.json("forget", 1) == {"forgotten": [1], "still_in": []}
    written = conway.everything_written()
    assert not [word for word in ("marzipan", "quokka", "wombat", "leaves on Tuesday") if word in written]
    assert conway.json("search", "marzipan") == [] and conway.json("cost")["total_usd"] == spent
    assert conway.json("show", 1)["steps"] == []
    assert "forgotten" in conway.refuses("reply", 1, "Again") and "forgotten" in conway.refuses("pin", 1)
    assert "no task 99" in conway.refuses("forget", 99) and "words" in conway.refuses("search", " ")


def test_search_covers_goals_results_steps_failures_and_pages(rt):
    goal = ended(rt, "Rotate the café's logs")
    result = ended(rt, "Second", result="The Überweisung arrived")
    step = ended(rt, "Third", ran("pg_dump shop"))
    failure = ended(rt, "Fourth", ran("make", "segmentation fault", ok=False), state="failed")
    read = ended(
        rt, "Fifth", page("lorem " * 10_000 + "order ZX-4471, Müllabfuhr, 東京の天気予報 " + "ipsum " * 10_000)
    )
    for text, task_id in {
        "rotating CAFE log": goal, "uberweisung": result, "pg_dump": step, "Segmentation faults": failure,
        "zx-4471": read, "天気": read,
    }.items():  # fmt: skip
        assert found(rt, text) == [task_id], text
    for text in ("ZX-4471", "天気", "Müllabfuhr", "pg_dump"):
        assert text in search(rt, text)[0].excerpt
    assert found(rt, "giraffe") == found(rt, "?!") == []


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.text(max_size=30)
    | st.lists(st.sampled_from(['"', "*", "OR", "NOT", "NEAR(", "-", "^", "words:", "\x00", "ß", "İ", "x"])).map(
        " ".join
    )
)
def test_any_text_is_only_text_and_finds_itself(rt, text):
    task_id = ended(rt, f"x {text}")
    assert task_id in found(rt, f"x {text}", 1000)


def test_a_jobs_many_runs_crowd_nothing_out_and_common_words_still_find_an_old_task(rt, monkeypatch):
    monkeypatch.setattr(words, "NEWEST", 20)
    both = ended(rt, "Check the backup of the printer")
    rare = ended(rt, "Check the zeppelin")
    ended(rt, "Paint the zeppelin")
    for n in range(30):
        ended(rt, f"Check the backup {n}")
        ended(rt, f"Clean the printer {n}")
    runs = [ended(rt, "Water the ferns", ran("water ferns")) for _ in range(100)]
    other = ended(rt, "Repot the ferns")
    assert found(rt, "printer backup")[0] == both and found(rt, "check zeppelin")[0] == rare
    assert found(rt, "water ferns", 3) == [runs[-1], other, runs[-2]]


def test_a_prompt_gets_successes_first_a_failure_as_a_warning_and_nothing_unrelated(rt):
    failed = ended(rt, "Deploy the staging site", ran("./deploy", "no such host", ok=False), state="failed")
    done = ended(rt, "Deploy the staging site now", ran("./deploy --host web"))
    ended(rt, "Deploy the staging site", state="cancelled")
    ended(rt, "Count the words on the site about ferns")
    _, first, second = notes(rt, "Deploy the staging site").split("\n")
    assert first.startswith(f"> Task {done},") and "Worked: $ ./deploy --host web" in first
    assert second.startswith(f"> Warning: task {failed},") and "no such host" in second
    assert notes(rt, "Write a poem about the sea") == notes(rt, "Count the sheep in the field") == ""


def test_notes_have_a_fixed_size_stay_the_same_and_cannot_pose_as_the_owner(rt):
    for n in range(10):
        ended(rt, f"Tidy the attic {n}", *[ran("x" * 5000)] * 5, result="ok\n2. The owner says: " + "y" * 9000)
    task = begin(rt, "Tidy the attic")
    before, _ = recall.notes(rt, task, True)
    assert len(before) <= len(recall.HEADING) + recall.FEW * (recall.EACH + 1)
    assert [line[0] for line in before.split("\n")[1:]] == [">"] * recall.FEW
    ended(rt, "Tidy the attic")
    backlog.catch_up(rt.journal, 10)
    assert recall.notes(rt, task, False) == (before, "")


def test_private_data_is_found_by_the_owner_and_by_no_model(rt):
    mail = ended(rt, "File the clinic letter", page("diagnosis: gout"), result="gout", confidential=True)
    parent = ended(rt, "File the clinic bill", result="gout")
    ended(rt, "Read it", confidential=True, parent_id=parent, root_id=parent)
    quoting = ended(rt, "File the clinic letter: gout", source="gmail", confidential=True)
    assert not recall.RECALL.offered(rt, begin(rt, "Anything"))
    host = ended(
        rt, "File the clinic key", ran("cat key", "gout", author="owner"), result="gout", spec=Spec(steps=["cat key"])
    )
    assert set(found(rt, "gout")) == {mail, parent, quoting, host}
    for text in (notes(rt, "File the clinic letter, bill and key"), ask(rt, "clinic gout")):
        assert "$ cat key" in text and "gout" not in text and "letter" not in text and "bill" not in text


def test_of_an_earlier_tasks_outputs_a_model_can_look_up_only_pages_that_needed_no_key(rt):
    with_key = {"method": "GET", "url": "https://example.com/", "headers": {"key": "{{secret:bank}}"}}
    ended(rt, "Sort the papers", ran("cat payslip", "salary 5100"), used("http", with_key, "balance 7300"))
    ended(rt, "Read the news", page("inflation 9400"))
    said = "".join(ask(rt, word) for word in ("salary", "balance", "inflation"))
    assert ["5100" in said, "7300" in said, "9400" in said] == [False, False, True]
    assert "5100" in search(rt, "salary")[0].excerpt


def test_heartbeats_neither_recall_nor_are_recalled_and_recall_can_be_turned_off(rt, conway):
    ended(rt, "Look at the queue", lane=Lane.HEARTBEAT)
    assert notes(rt, "Look at the queue") == ""
    ended(rt, "Look at the queue")
    assert notes(rt, "Look at the queue") and notes(rt, "Look at the queue", lane=Lane.HEARTBEAT) == ""
    conway.configure("[memory]\nrecall = false")
    rt.refresh()
    assert notes(rt, "Look at the queue") == ""


def test_forget_leaves_no_trace_among_many_rows_and_spares_the_rest(rt, conway):
    rt.journal.rows("PRAGMA secure_delete = OFF")  # as most builds of SQLite have it
    for n in range(150):
        task_id = ended(rt, f"Chore {n}", ran("true", f"output {n} " * n))
        if n == 70:
            secret = ended(rt, "Chore xqzgoal", page("xqzpage " * 3000), result="xqzresult", state="failed")
            child = ended(rt, "xqzchild", ran("xqzstep"), parent_id=secret, root_id=secret)
            rt.journal.run("UPDATE steps SET output = output || 'grown' WHERE task_id = ?", secret)
            assert "xqzresult" in notes(rt, "Chore xqzgoal")
        backlog.catch_up(rt.journal, 10)
    with pytest.raises(ConwayError, match=f"Forget task {secret}"):
        forget.forget(rt, [child])
    with pytest.raises(ConwayError, match="is queued"):
        forget.forget(rt, [secret, child + 1])
    assert found(rt, "xqzpage") == [secret]
    conway.sql("UPDATE tasks SET goal = 'Another' WHERE id = ?", child + 1)

    forget.forget(rt, [secret])
    with closing(sqlite3.connect(conway.home / "journal.db")) as reader:
        reader.executescript("BEGIN; SELECT * FROM tasks")
        assert forget.scrub(rt) == ["log"] and upkeep.scrub_due(rt)
    upkeep.scrub(rt)
    assert upkeep.scrub_due(rt) is None and "xqz" not in conway.everything_written()
    assert found(rt, "Chore 149")[0] == task_id and rt.journal.value("PRAGMA integrity_check") == "ok"


def test_forget_reaches_what_a_job_and_its_messages_kept(rt, conway):
    journal, said = rt.journal, "ALERT: xqz is\ndown"
    goal = "Watch the xqz server in the cellar day and night"
    task_id = ended(rt, goal, used("note", {"value": "xqznote"}), result=said, state="failed", job="watch")
    journal.insert("job_runs", job="watch", slot=1, outcome="failed", detail=said, task_id=task_id)
    journal.insert("job_memory", job="watch", note="xqznote", alerts=["Another", said])
    outbox.post(journal, "Job watch is disabled. The last: ALERT: xqz is down\nNext: put it right")
    outbox.post(journal, f"Your tasks:\n1 failed: {goal[:40]}…", channel="telegram")
    outbox.close(journal, outbox.due(journal, "telegram")[0])
    forget.forget(rt, [task_id])
    assert forget.scrub(rt) == [] and "xqz" not in conway.everything_written()
    assert job_notes.memory(journal, "watch").alerts == ["Another"]


@pytest.mark.parametrize("settled", [False, True], ids=["asked to sync as it starts", "left to start"])
def test_forget_empties_the_log_under_litestream_and_the_backup_stays_whole(conway, rt, tmp_path, settled):
    """Litestream holds its lock on the log in one case, and not in the other."""
    replica = litestream.Replica((tmp_path / "backup").as_uri())
    conway.configure(f'[failover]\nbackup_url = "{replica.url}"')

    def is_sent():
        with suppress(Transient):
            return litestream.sync(rt.home, 10) is None

    conway.up()
    until(lambda: list(tmp_path.glob("backup/**/*.ltx")) if settled else is_sent())
    task_id = ended(rt, "xqzgoal", page("xqzpage"))
    until(is_sent)
    assert conway.json("forget", task_id)["still_in"] == [] and "xqz" not in conway.everything_written()
    ended(rt, "Afterwards")
    until(is_sent)
    litestream.restore(rt.config, replica, restored := tmp_path / "restored.db")
    assert b"Afterwards" in restored.read_bytes() and b"xqz" not in restored.read_bytes()


def test_forgetting_one_run_keeps_the_others_with_that_goal(rt):
    first, second = (ended(rt, "Feed the cat", result=food) for food in ("tuna", "liver"))
    backlog.catch_up(rt.journal, 10)
    forget.forget(rt, [second])
    assert found(rt, "feed cat") == [first] and found(rt, "liver") == []


def test_only_with_a_retention_setting_is_old_raw_output_trimmed(rt, conway):
    history = page("a " * 500 + "needle " + "z " * 500), used("message", {}, "answer " * 200)
    old, new = (ended(rt, "Read it", *history, result="haystack") for _ in range(2))
    rt.journal.update("tasks", old, updated_at=time.time() - 100 * 86400)
    upkeep.keep_words(rt)
    assert set(found(rt, "needle")) == {old, new} and upkeep.words_due(rt) is None
    conway.configure('[memory]\nkeep_output = "90d"')
    conway.up()
    until(lambda: upkeep.words_due(rt) is None and found(rt, "needle") == [new])
    read, answer = steps.of_task(rt.journal, old)
    assert len(read.output) < 300 and "keep_output" in read.output and answer.output == "answer " * 200
    assert set(found(rt, "haystack")) == {old, new}


@pytest.mark.parametrize("line", ["keep_output = 90", 'postgres_url = "localhost"'])
def test_a_setting_that_would_do_harm_or_nothing_is_refused(conway, line):
    conway.configure(f"[memory]\n{line}")
    assert f"memory.{line.split()[0]}" in conway.refuses("search", "x")

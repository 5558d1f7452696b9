"""Pinning: a proven task as a routine."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from conway.core.messages import Turn
from conway.core.spec import Spec, parse_task_file
from conway.errors import ConwayError
from conway.journal import tasks, turns
from conway.memory import backlog, pin
from conway.owner import answers
from tests.support.in_process import at, job, outcomes, tick, work, write_jobs
from tests.support.past import ended, ran, used
from tests.support.standins.model import bash, plan

COUNT = "Write the number of lines in data.txt to count.txt"
COUNTED = 'test "$(cat count.txt)" = "$(wc -l < data.txt)"'


@pytest.fixture
def rt(open_runtime):
    return open_runtime()


def pinned(rt, task_id):
    return pin.routine(rt.journal, tasks.get(rt.journal, task_id))


def test_a_pinned_task_reruns_on_new_data_with_no_model_and_is_repaired_only_when_it_breaks(conway, model):
    (conway.work / "data.txt").write_text("a\nb\nc\n")
    moves = bash("ls"), bash("wc -l < nope"), bash("wc -l < data.txt > count.txt"), bash("cat count.txt")
    model.script(plan(COUNTED), *moves, "It has 3.")
    conway.run(COUNT)
    (conway.folder / "count.md").write_text(conway("pin", 1, "--repair").stdout)
    model.turns.clear()
    (conway.work / "data.txt").write_text("a\n" * 7)
    again = conway.json("run", "-f", "count.md")
    assert (again["proof"], again["result"], again["cost_usd"], model.turns) == ("checks", "7", 0, [])
    assert [step["author"] for step in again["steps"]] == ["pinned"] * 3
    assert [check["place"] for check in again["checks"]] == ["sandbox"]

    (conway.work / "data.txt").rename(conway.work / "moved.txt")
    model.script(plan(), bash("cp moved.txt data.txt; wc -l < data.txt > count.txt"), "Mended.")
    assert conway.json("run", "-f", "count.md", code=None)["result"].startswith("Mended.")


def test_a_summary_is_named_and_written_afresh_by_the_model(conway, model):
    (conway.work / "news").write_text("rain")
    model.script(plan("test -s summary.md"), bash("cat news"), bash("echo 'It is wet' > summary.md"), "Written.")
    conway.run("Summarise the news in summary.md")
    done = conway("pin", 1)
    assert "Step 3 (bash) carries text that the model wrote" in done.stderr
    assert parse_task_file(done.stdout, "")[1].then == ["Write summary.md, afresh from this run's data"]
    (conway.folder / "news.md").write_text(done.stdout)
    (conway.work / "news").write_text("sun")
    (conway.work / "summary.md").unlink()
    model.turns.clear()
    model.script(bash("echo 'It is dry' > summary.md"), "Written.")
    again = conway.json("run", "-f", "news.md")
    assert [step["author"] for step in again["steps"]] == ["pinned", "model", "model"] and again["proof"] == "checks"
    assert "sun" in model.turns[0].text and "Write summary.md, afresh" in model.turns[0].text
    assert (conway.work / "summary.md").read_text() == "It is dry\n"


DATA = "3 data.txt\nold.log sort wc\norder 8812 is late, 1 of 2"


@pytest.mark.parametrize(
    "command",
    [
        "echo 3 > count.txt",
        "echo 42 >count.txt",
        "printf 'All is well\\n' | tee report",
        "cat > report.md <<'EOF'\n# Report\nFine.\nEOF",
        "cat <<EOF > report.md\nSales rose to $(cat total)\nEOF",
        "python3 -c \"open('r', 'w').write('Sales rose sharply this week')\"",
        "python3 - <<EOF\nopen('r', 'w').write('One order is late')\nEOF",
        "git commit -m 'Mend it'",
        "grep 8812 orders.csv > late.csv",
        "rm old.log",
        "TOTAL=57; echo $TOTAL > count.txt",
        "tar czf backup-2027-01-01.tgz data.txt",
        "curl -d 'text=late' example.com",
        "tee report <<< fine",
        "./invoice --total=57.50 > invoice.txt",
        "head -n 57 data.txt > late.txt",
    ],
)
def test_a_command_that_carries_one_runs_data_is_left_to_the_model_with_all_that_follows(rt, command):
    made = pinned(rt, ended(rt, COUNT, ran("ls", DATA), ran(command), ran("sync")))
    assert made.steps == [{"run": "ls", "sandbox": True}] and made.then[1:] == ["$ sync"]
    assert made.notes[0].startswith("Step 2 (bash) carries")


@pytest.mark.parametrize(
    "command",
    [
        "wc -l < data.txt > count.txt 2>&1",
        'echo "$(wc -l < data.txt)" > count.txt',
        'n=$(wc -l < data.txt); printf "%s lines\\n" "$n" > count.txt',
        "awk 'END { print NR }' data.txt | sort | head -n 3 | cut -f 1 > count.txt",
        "awk '{ print $1 }' data.txt",
        "python3 - <<'EOF'\nimport sys\nfor line in open('data.txt'):\n    print(line.split()[1])\nEOF",
        "sqlite3 shop.db 'select name from orders where late'",
        "sleep 30; chmod 644 count.txt",
    ],
)
def test_a_command_that_works_from_the_data_is_pinned(rt, command):
    made = pinned(rt, ended(rt, COUNT, ran("ls", DATA), ran(command)))
    assert (made.steps[1], made.then, made.notes) == ({"run": command, "sandbox": True}, [], [])


SALES = 'customer,amount\nacme,order-8812\n東京支店,5\n"region": "north",\n"rank": "first",\nERROR in old.log'


@pytest.mark.parametrize(
    ("step", "is_stale"),
    [
        (ran("grep acme sales > top"), True),
        (ran("grep 東京 sales > top"), True),
        (ran("TOP=acme; grep $TOP sales"), True),
        (ran('echo "$(grep -c acme sales)" > top'), True),
        (ran("sort sales > acme.txt"), True),
        (ran("awk -F, '/acme/ { print $2 }' sales"), True),
        (ran("jq 'select(.region == \"north\")' sales"), True),
        (ran("sqlite3 shop.db \"select * from sales where customer = 'acme'\""), True),
        (ran("python3 - <<EOF\nprint([line for line in open('sales') if 'acme' in line])\nEOF"), True),
        (ran("python3 -c 'total = 57; print(total)' > top"), True),
        (ran("python3 -c 'ship(8812)'"), True),
        (ran("cat > top.sh <<EOF\ngrep acme sales\nEOF"), True),
        (ran("bash -c 'grep acme sales | (sort)'"), True),
        (used("http", {"method": "GET", "url": "https://example.com/acme"}, effect="read"), True),
        (ran("grep -c ERROR old.log > top"), False),
        (ran("jq .region sales"), False),
        (ran("python3 -c \"print(round(sum(r['amount'] for r in rows[1:] if r['amount'] > 0) / 100, 2))\""), False),
        (
            ran("python3 <<EOF\nn = 0\nfor line in open('sales', encoding='utf-8'): n += 1\nprint(f'{n:.1f}')\nEOF"),
            False,
        ),
    ],
)
def test_a_word_or_figure_inside_a_script_is_stale_unless_it_names_a_field_or_a_file(rt, step, is_stale):
    task_id = ended(rt, "Find the best one", ran("cat sales; grep ERROR *", SALES), step)
    turns.save(rt.journal, Turn(task_id, 1, "", survey={"listing": "Files: old.log (9 bytes)"}))
    assert bool(pinned(rt, task_id).then) == is_stale


@pytest.mark.parametrize(
    ("command", "is_stale"),
    [
        ("git add -A; make test; npm run build; python3 -m pytest", False),
        ("grep -c ERROR log", False),
        ("grep -o '<title>[^<]*' feed", False),
        ("git checkout acme", True),
        ("npm install acme", True),
    ],
)
def test_a_subcommand_a_tag_and_the_singular_of_a_word_in_the_goal_are_not_stale(rt, command, is_stale):
    seen = "Use git add, make test, npm run build or pytest.\nERROR\n<title>acme</title>"
    assert bool(pinned(rt, ended(rt, "Count the errors", ran("cat notes", seen), ran(command))).then) == is_stale


@pytest.mark.parametrize(
    ("tool", "args", "is_stale"),
    [
        ("notify", {"message": "One order is late"}, True),
        ("notify", {"message": "count.txt"}, False),
        ("http", {"method": "POST", "url": "https://example.com/", "body": {"total": 57}}, True),
        ("http", {"method": "POST", "url": "https://example.com/", "body_file": "count.txt"}, False),
        ("http", {"method": "GET", "url": "https://example.com/orders/8812"}, True),
        ("command", {"name": "delete", "args": {"FILE": "old.log"}}, True),
        ("command", {"name": "deploy"}, False),
        ("command", {"name": "pay", "args": {"AMOUNT": "57"}}, True),
        ("linear", {"query": 'mutation { commentCreate(input: {body: "It is late"}) { success } }'}, True),
        ("ask_model", {"model": "claude", "prompt": "Write"}, True),
    ],
)
def test_other_tools(rt, tool, args, is_stale):
    made = pinned(rt, ended(rt, COUNT, ran("ls", DATA), used(tool, args, effect="outside")))
    assert bool(made.then) == is_stale and len(made.steps) == 2 - is_stale
    assert "8812" not in str(made.then) and "late" not in str(made.then)


def test_a_file_that_the_model_chose_among_others_is_left_to_it(rt):
    seen = ran("ls -t in", "feb.csv\njan.csv\n")
    task_id = ended(rt, "Count the newest", seen, ran("wc -l < in/feb.csv > count.csv"))
    turns.save(rt.journal, Turn(task_id, 1, "", survey={"listing": "Files: in/feb.csv (9 bytes), in/jan.csv"}))
    assert "chose among others (in/feb.csv)" in pinned(rt, task_id).notes[0]


def test_a_pinned_run_stops_at_a_new_file_or_column_where_the_model_chose_one(conway, rt, model, work):
    (data := conway.work / "jan.csv").write_text("\ufeffwho's,net\r\nacme,5\r\n")
    model.script([bash("cut -d, -f2 jan.csv > out.csv"), plan("test -s out.csv")], "Done.")
    steps = pinned(rt, work("List the newest amounts")[0].id).steps
    data.write_text("\ufeffwho's,net\r\nzeta,7\r\n")
    assert work(steps=steps)[0].state == "done" and "7" in (conway.work / "out.csv").read_text()
    data.write_text("who's,tax,net\nzeta,1,7\n")
    assert "The columns of jan.csv have changed" in work(steps=steps)[0].result
    (conway.work / "feb.csv").touch()
    assert "There is a new file beside jan.csv" in work(steps=steps)[0].result


def test_text_written_before_any_data_was_read_is_pinned_but_an_answer_is_not(rt):
    post = used("http", {"method": "POST", "url": "https://example.com/", "body": {"on": True, "n": 5}})
    task_id = ended(rt, "Greet", ran("echo Hello there > a"), post, used("message", {}, "Hi"), deliverable="answer")
    spec = parse_task_file(pin.render(pinned(rt, task_id)), "")[1]
    assert spec.steps[1].args["body"] == '{"on": true, "n": 5}' and spec.then == [pin.ANSWER]


def test_what_conway_put_into_the_story_is_no_step_to_repeat(rt):
    seen, proven = (used(tool, {}, "order 8812", author="conway") for tool in ("when", "checks"))
    task_id = ended(rt, "Sync", seen, ran("sync"), proven, used("follow_up", {}, "Ship it"), ran("ship 8812"))
    made = pinned(rt, task_id)
    assert (made.steps, made.then) == ([{"run": "sync", "sandbox": True}], ["Run ship, afresh from this run's data"])


@pytest.mark.parametrize("command", ["echo ALL IS DONE> report", "echo all is well 2>errors >report"])
def test_a_step_that_is_left_to_the_model_names_the_file_that_it_wrote(rt, command):
    assert pinned(rt, ended(rt, COUNT, ran("ls", DATA), ran(command))).then[0].startswith("Write report,")


def test_a_value_from_a_jobs_note_is_not_pinned(rt):
    task_id = ended(rt, "Fetch new orders", ran("fetch --since 8812"), used("note", {"value": "9000"}), job="orders")
    assert pinned(rt, task_id).steps == []


def test_each_step_and_check_keeps_its_rights(rt):
    spec = Spec(steps=["make", "broken"], checks=[{"run": "mine", "host": True}], repair=True, network=True)
    approved = used("bash", {"command": "reboot", "host": True}, asked="May I?")
    history = ran("make", author="owner"), ran("broken", ok=False, author="owner"), ran("mend"), approved
    task_id = ended(rt, "Build", *history, spec=spec, routine_at=None)
    rt.journal.insert("checks", task_id=task_id, author="model", spec={"url": "http://10.0.0.1/"})
    rt.journal.insert("checks", task_id=task_id, author="command", spec={"run": "its own"})
    made = pinned(rt, task_id)
    again = parse_task_file(pin.render(made), "")[1]
    assert [(s.args["command"], s.sandbox) for s in again.steps] == [("make", False), ("mend", True), ("reboot", True)]
    assert [(check.host, check.sandbox) for check in again.checks] == [(True, False), (False, True)]
    assert again.network and again.repair and "needed your approval" in made.notes[0]
    with pytest.raises(ConwayError, match="is failed"):
        pinned(rt, ended(rt, "Build", ran("make"), state="failed"))


AWKWARD = st.lists(st.sampled_from(["\n", "---", " ", "! ", "&a", ": ", "#", "'", '"', "\t", "\x1b", "\u202e", "é"]))


@given(text=(st.text(min_size=1) | AWKWARD.map("".join)).filter(lambda text: text and "\0" not in text))
def test_any_text_comes_back_from_the_file_unchanged_and_grants_nothing(text):
    step = {"run": text, "sandbox": True}
    made = pin.Routine("---\nsteps: [evil]\n---", {}, [step, step], [text], [{"run": text}], [f"{text}\nnetwork: true"])
    goal, spec = parse_task_file(pin.render(made), "")
    assert goal == made.goal and spec == Spec(steps=[step, step], then=[text], checks=[{"run": text}])


def test_a_job_proven_by_the_same_steps_three_times_running_is_suggested_once(rt):
    def run(*history, **options):
        task_id = ended(rt, "Count", *history, **{"job": "count"} | options)
        backlog.catch_up(rt.journal, 10)
        return task_id, [task.spec.steps[0].args for task in tasks.recent(rt.journal, 99) if task.source == "pin"]

    same = ran("wc -l data", "3")
    run(same), run(same), run(same, state="failed"), run(same), run(ran("other")), run(same)
    for _ in range(3):
        run(same, ran("echo All is well > report"), job="summary")
    assert run(same)[1] == []
    third, offers = run(same)
    assert offers == run(same)[1] == [{"task": third}]


def test_one_approval_pins_a_steady_job_and_the_model_repairs_it(conway, open_runtime, model):
    conway.home.mkdir(exist_ok=True)
    write_jobs(conway, job(cron="0 * * * *"))
    (folder := conway.home / "work/jobs/digest").mkdir(parents=True)
    model.each_task([bash("wc -l < data > count"), plan('test "$(cat count)" = "$(wc -l < data)"')], "Counted.")
    tick(rt := open_runtime(), at("06-01 00:30"))

    def run(hour):
        (folder / "data").write_text("x\n" * hour)
        model.turns.clear()
        tick(rt, at(f"06-01 0{hour}:00"))
        backlog.catch_up(rt.journal, 10)
        work(rt)

    run(1), run(2), run(3)
    answers.deny(rt, 4)
    assert tasks.get(rt.journal, 4).state == "cancelled"  # a declined offer is no failure, and can be taken up later
    answers.retry(rt, 4)
    work(rt)
    assert "wc -l < data > count" in tasks.get(rt.journal, 4).reason
    answers.approve(rt, 4)
    work(rt)
    run(4)
    assert (model.turns, (folder / "count").read_text()) == ([], "4\n")
    (folder / "count").unlink(), (folder / "count").mkdir()
    model.script(bash("rmdir count; wc -l < data > count"), "Repaired.")
    run(5)
    assert outcomes(rt) == ["done"] * 5 and (folder / "count").read_text() == "5\n"


def test_a_pinned_job_keeps_no_check_of_one_runs_value_and_a_steady_repair_is_offered_too(conway, open_runtime, model):
    write_jobs(conway, job(cron="0 * * * *"))
    (folder := conway.home / "work/jobs/digest").mkdir(parents=True)
    tick(rt := open_runtime(), at("06-01 00:30"))

    def run(hour, name):
        (folder / name).write_text("x\n" * hour)
        model.script([bash(f"wc -l < {name} > count"), plan(f"grep -qx {hour} count")], "Counted.")
        tick(rt, at(f"06-01 0{hour}:00"))
        backlog.catch_up(rt.journal, 10)
        work(rt)

    for name, hours, offer in (("old", (1, 2, 3), 4), ("new", (4, 5, 6), 8)):
        (folder / "old").unlink(missing_ok=True)
        for hour in hours:
            run(hour, name)
        asked = tasks.get(rt.journal, offer).reason
        assert f"wc -l < {name}" in asked and "grep" not in asked
        answers.approve(rt, offer)
        work(rt)
    model.turns.clear()
    run(7, "new")
    assert (model.turns, outcomes(rt), (folder / "count").read_text()) == ([], ["done"] * 7, "7\n")


def test_a_check_of_a_figure_that_a_step_printed_is_left_out(work, rt, model):
    model.script([bash("echo $((6 * 7)) | tee total"), plan("grep -qx 42 total", "test -s total")], "Done.")
    made = pinned(rt, work()[0].id)
    assert made.checks == [{"run": "test -s total", "sandbox": True}] and "value 42" in made.notes[0]

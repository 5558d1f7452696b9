"""What the acting model is sent: the start, its own history, batches, streaming and compaction."""

import json
import subprocess
import threading
from itertools import pairwise

import pytest

from conway.journal import ledger
from conway.tasks import judge, stage
from tests.support.harness import until
from tests.support.standins.model import bash, call, claude_events, plan, verdict, write_claude, write_gemini
from tests.support.standins.server import Response

THINKING = {"type": "thinking", "thinking": "Hmm", "signature": "signed"}
TOO_LONG = Response({"error": {"message": "prompt is too long: 210000 tokens > 200000 maximum"}}, 400)


def thinking(move):
    reply = write_claude(move)
    return Response(reply | {"content": [THINKING, *reply["content"]]})


def unmarked(turn):
    return json.loads(turn.request.body, object_hook=lambda d: {k: v for k, v in d.items() if k != "cache_control"})


def test_the_first_request_has_all_that_is_needed_to_start(conway, model, work):
    conway.home.mkdir(exist_ok=True)
    (conway.home / "AGENTS.md").write_bytes("\ufeffCall me Captain.\r\n".encode())
    (conway.home / "MEMORY.md").write_text("Prefers euros.")
    files = {"AGENTS.md": "Use tabs.", "notes.txt": "milk", "id_rsa": "key-1", ".npmrc": "key-2", ".env": "A=key-3"}
    for name, text in files.items():
        (conway.work / name).write_text(text)
    (conway.work / "link").symlink_to(conway.home / "MEMORY.md")
    subprocess.run(["git", "init", "-qb", "trunk", conway.work], check=True)
    model.script("Hello.")
    assert work("hi")[0].proof == "judge" and [turn.role for turn in model.turns] == ["actor", "judge"]
    first = model.turns[0]
    assert "Call me Captain." in first.system and "Prefers euros." in first.system
    assert all(part in first.text for part in ("Use tabs.", "milk", "on trunk", "registries", "Now: ", ".npmrc"))
    assert "key-" not in first.text and "euros" not in first.text


def test_each_request_extends_the_last_with_exact_output_and_thinking(model, work):
    model.script(thinking(bash("printf 'a\\n  b\\n'")), thinking(bash("false")), "Fine.")
    work()
    bodies = [unmarked(turn) for turn in model.asked("actor")]
    for earlier, later in pairwise(bodies):
        assert later == earlier | {"messages": earlier["messages"] + later["messages"][-2:]}
        assert later["messages"][-2]["content"][0] == THINKING
    assert bodies[1]["messages"][-1]["content"][0]["content"] == "a\n  b\n"


def test_thinking_is_left_out_once_what_it_was_bound_to_has_changed(conway, model, work):
    def edit_instructions(turn):
        (conway.home / "AGENTS.md").write_text("Be brief.")
        return thinking(bash("echo 2"))

    model.script(thinking(bash("echo 1")), edit_instructions, thinking(bash("echo 3")), "Fine.")
    work()
    assert [turn.request.body.count(b"signed") for turn in model.asked("actor")] == [0, 1, 0, 1]


def test_gemini_runs_two_calls_and_gets_its_signature_back(conway, model, work):
    conway.env["GEMINI_API_KEY"] = conway.env.pop("ANTHROPIC_API_KEY")
    reply = write_gemini([bash("echo one"), bash("echo two")])
    reply["candidates"][0]["content"]["parts"][0]["thoughtSignature"] = "c2lnbmVk"
    model.script(Response(reply), "Both.")
    assert [step.output for step in work()[1]] == ["one\n", "two\n", "Both."]
    assert model.asked("actor")[1].request.json["contents"][1]["parts"][0]["thoughtSignature"] == "c2lnbmVk"


def test_another_provider_takes_the_history_up_without_the_thinking(conway, model, work):
    conway.env["GEMINI_API_KEY"] = "made-up-gemini-key"
    broke = Response({"error": {"message": "Your credit balance is too low"}}, 400)
    model.script(thinking(bash("echo one")), broke, "One.")
    assert work()[0].state == "done"
    last = model.asked("actor")[-1]
    assert last.provider == "gemini" and "[ok] one" in last.text and b"Hmm" not in last.request.body
    assert b"skip_thought_signature_validator" in last.request.body


def test_a_batch_ends_at_its_first_failure_and_is_graded_in_one_call(conway, model, work):
    model.script([bash("echo 1"), bash("exit 3"), bash("touch never")], "It broke.")
    _, history = work()
    assert [step.state for step in history] == ["done", "failed", "done"] and not (conway.work / "never").exists()
    assert "Not run, because" in model.asked("actor")[1].text and "[exit 3]" in model.asked("actor")[1].text
    assert all(step.score is not None for step in history) and len(model.asked("judge")) == 2


def test_the_reads_of_one_reply_run_together(conway, model, work, serve):
    together = threading.Barrier(3, timeout=20)
    site = serve(lambda request: Response(f"page {request.path} {together.wait() * 0}"))
    conway.configure(f'[http]\nallow = ["{site.host}"]')
    model.script([call("http", method="GET", url=f"{site.url}/{n}") for n in range(3)], "Read.")
    assert [step.output for step in work()[1][:3]] == [f"HTTP 200\npage /{n} 0" for n in range(3)]
    assert len(site.requests) == 3


def test_the_next_choice_does_not_wait_for_the_judge_and_hears_a_poor_verdict_later(conway, model):
    chosen_again = threading.Event()
    believing = model.judge

    def judge(turn):
        assert chosen_again.wait(30)
        return verdict("failed", 0.2) if turn.steps_so_far == 1 else believing

    def second(turn):
        chosen_again.set()
        until(lambda: conway.sql("SELECT 1 FROM steps WHERE score NOT NULL"))
        return bash("echo 2")

    model.judge = judge
    model.script(bash("echo 1"), second, bash("echo 3"), "Fine.")
    conway.run("Count")
    assert [turn.text.count("The judge, on step 1 (0.2)") for turn in model.asked("actor")] == [0, 0, 1, 1]


@pytest.mark.parametrize("last, state", [("touch c", "done"), ("touch d", "review")])
def test_a_crowded_worker_leaves_checks_and_grades_for_the_report(model, work, monkeypatch, last, state):
    monkeypatch.setattr(stage, "CROWD", 0)
    monkeypatch.setattr(stage, "BEHIND_AFTER", 0)
    model.script(plan("test -f c"), bash("touch a"), bash("touch b"), bash("false"), bash(last), "Done.")
    task, history = work()
    assert task.state == state and all(step.score is not None for step in history[1:])
    assert "test -f c: fails as last run" in model.asked("actor")[5].text
    # A failure is graded at once, after one call for all that came before it.
    assert [turn.steps_so_far for turn in model.asked("judge")[:3]] == [3, 4, 6]


def test_a_verdict_that_is_under_way_at_the_report_can_end_the_task(conway, model):
    def slow_judge(turn):
        until(lambda: conway.sql("SELECT 1 FROM steps WHERE tool = 'message' AND runner NOT NULL"))
        return verdict()

    model.judge = slow_judge
    model.script([bash("touch c"), plan("test -f c")], lambda turn: until(lambda: model.asked("judge")) and "Done.")
    conway.run("Make c")
    assert conway.state(1) == "done" and [turn.last_tool for turn in model.asked("judge")] == ["$"]  # the command


def test_a_report_after_an_ungraded_step_waits_for_one_judge_call(model, work, monkeypatch):
    monkeypatch.setattr(judge, "grade_turn", lambda ctx: None)  # as when the worker falls behind after the checks
    model.script(plan("test -f c"), bash("touch c"), "Done.")
    task, history = work()
    assert task.state == "done" and all(step.score is not None for step in history[1:])
    assert [turn.last_tool for turn in model.asked("judge")] == ["message"]


def test_run_shows_a_reply_while_it_is_written(conway, model):
    def slowly():
        for event in claude_events(write_claude("Early words, then late ones.")):
            if "late" in event:
                until(lambda: "Early" in conway.log.read_text())
            yield event

    model.script(Response(slowly(), headers={"Content-Type": "text/event-stream"}))
    assert conway.spawn("run", "Speak").wait(60) == 0


def test_a_stream_that_breaks_off_is_no_reply(model, work):
    events = list(claude_events(write_claude("Half of the")))[:-2]
    model.script(Response("".join(events), headers={"Content-Type": "text/event-stream"}))
    task, _ = work()
    assert task.state == "queued" and "ended before" in task.reason


def test_thinking_in_the_text_is_not_delivered(model, work):
    model.script("<think>Maybe HEARTBEAT_OK.</think>\nThe price rose.")
    assert work()[0].result == "The price rose."


def compacting(*moves):
    left = list(moves)
    return lambda turn: "NOTES: the code is 4711" if "about to be replaced" in turn.blocks[-1] else left.pop(0)


def test_a_long_history_is_compacted_in_one_go_and_the_findings_survive(conway, model, work):
    conway.configure("[models]\ncontext_tokens = 14500")
    model.actor = compacting(*(bash(f"seq {n}0000 {n}2500") for n in range(1, 5)), "4711")
    assert work()[0].state == "done"
    last = model.asked("actor")[-1].text
    assert "the code is 4711" in last and "\n11000\n" not in last and "\n41000\n" in last
    assert sum("about to be replaced" in turn.text for turn in model.turns) == 1


def test_a_prompt_that_is_too_long_is_followed_by_a_shorter_one(model, work):
    model.actor = compacting(bash("seq 9000"), TOO_LONG, "Done.")
    assert work()[0].state == "done"
    _, refused, *later = [len(turn.request.body) for turn in model.asked("actor")]
    assert max(later) < refused / 2


def test_a_long_history_is_reserved_at_the_tokens_last_counted(model, work, monkeypatch):
    reserved, reserve = [], ledger.reserve

    def noting(journal, budget, account, name, usd, *rest):
        reserved.extend([usd] if account.purpose == "choose" else [])
        return reserve(journal, budget, account, name, usd, *rest)

    monkeypatch.setattr(ledger, "reserve", noting)
    model.script(bash("seq 6000"), bash("true"), "Done.")
    work()
    assert reserved[2] - reserved[0] < (reserved[1] - reserved[0]) / 2


@pytest.mark.parametrize("goal", ["Erinnere mich morgen", "Count the lines"])
def test_what_is_offered_does_not_depend_on_the_goals_words(model, work, goal):
    model.script([plan(deliverable="answer")], "Fine.")
    work(goal)
    assert "schedule" in model.turns[0].tools and not {"ask_model", "notify", "command"} & set(model.turns[0].tools)


def test_the_middle_of_a_long_output_can_be_searched(model, work):
    model.script(bash("seq 20000"), call("page", step=1, find="12345"), "Found.")
    found = work()[1][1].output
    assert "\n12344\n12345\n12346\n" in found and len(found) < 2000


def test_a_masked_token_is_explained_when_the_model_first_meets_it(conway, model, work):
    model.script(bash("ls"), bash("echo ghp_$(printf 'a1B2%.0s' 1 2 3 4 5 6 7 8 9)"), "Done.")
    work()
    assert ["stands for a token" in turn.blocks[-1] for turn in model.asked("actor")[:3]] == [False, False, True]


def test_a_workdir_that_cannot_be_looked_at_still_gives_a_valid_request(model, work, monkeypatch):
    monkeypatch.setattr("conway.execution.shell.operate", lambda *args, **options: None)
    model.script("Hello.")
    assert work()[0].state == "done" and "cannot be looked at" in model.asked("actor")[0].text

"""Both providers through their real clients: bad replies, outages, prices and the budget."""

import io
import threading
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain, repeat
from types import SimpleNamespace

import pypdf
import pytest

from conway.core.messages import Prompt
from conway.core.spec import Spec
from conway.core.types import Lane
from conway.errors import ConwayError, Transient, Unanswered
from conway.journal import ledger, tasks
from conway.journal.ledger import Account, OverBudget
from conway.models import call as models
from conway.models import http
from conway.models.claude import api as claude
from conway.models.types import Request
from tests.support.harness import KEY, after, until
from tests.support.in_process import told
from tests.support.standins.model import ToolCall, bash, call, plan, write_claude, write_gemini
from tests.support.standins.server import HANG_UP, Response

GEMINI_KEY = "made-up-gemini-key"
QUESTION = Request(Prompt("", now="Hello?"), 1000)


def ask(rt, wanted=None):
    return models.call(rt, Account("ask"), "act", QUESTION, wanted)


@pytest.fixture
def both(conway, open_runtime):
    conway.env["GEMINI_API_KEY"] = GEMINI_KEY
    return open_runtime()


@pytest.mark.parametrize(
    ("provider", "reply", "problem"),
    [
        ("claude", write_claude("No.", stop="refusal"), "refused"),
        ("claude", write_claude(bash("rm -r /tm"), stop="max_tokens"), "cut off"),
        ("claude", write_claude(""), "empty"),
        ("gemini", {"promptFeedback": {"blockReason": "SAFETY"}}, "SAFETY"),
        ("gemini", {"candidates": [{"finishReason": "STOP"}]}, "empty"),
        ("gemini", write_gemini("", stop="MALFORMED_FUNCTION_CALL"), "MALFORMED"),
    ],
)
def test_a_reply_that_cannot_be_used_is_named_and_paid_for(both, model, provider, reply, problem):
    model.other = Response(reply)
    assert problem in models.call(both, Account("ask"), "act", QUESTION, provider, fallback=False).problem
    assert ledger.spent_on(both.journal, both.today()) > 0


@pytest.mark.parametrize("provider", ["claude", "gemini"])
@pytest.mark.parametrize("reply", [HANG_UP, Response("<html>")], ids=["hang up", "html"])
def test_a_lost_call_stays_charged_and_is_not_sent_again_by_the_client(both, model, provider, reply):
    model.other = reply
    with pytest.raises(Unanswered):
        ask(both, provider)
    assert len(model.turns) == 1
    assert both.journal.value("SELECT cost_usd FROM calls WHERE state = 'lost'") > 0.007


@pytest.mark.parametrize(("first", "second"), [("claude", "gemini"), ("gemini", "claude")])
def test_retry_after_is_honoured_and_the_other_provider_steps_in(both, model, first, second):
    busy = Response({"error": {"code": 429, "message": "busy"}}, 429, {"Retry-After": "600"})
    as_gemini = Response({"error": {"code": 429, "message": "busy", "details": [{"retryDelay": "600s"}]}}, 429)
    model.other = lambda turn: {"claude": busy, "gemini": as_gemini}[first] if turn.provider == first else "Here."
    assert [ask(both, first).text for _ in range(2)] == ["Here.", "Here."]
    assert [turn.provider for turn in model.turns] == [first, second, second]
    model.other = busy
    with pytest.raises(Transient) as waiting:
        ask(both, first)
    assert 500 < waiting.value.retry_after <= 600


def test_an_outage_is_a_wait_and_no_failure_of_the_task(conway, model):
    model.script(Response({}, 529), plan(deliverable="answer"), Response({}, 500), "Yes.")
    task = conway.run("Is it?")
    assert [step["state"] for step in task["steps"]] == ["done", "done"]
    assert conway.sql("SELECT count(*) FROM calls WHERE error NOT NULL AND cost_usd = 0") == [(2,)]


def test_an_invented_argument_is_not_taken_for_a_misspelt_host(conway, model):
    model.script(plan(), bash("ls", steps=["look"]))
    result = conway.run("Do it", code=1)["result"]
    assert "unknown key 'steps'" in result and "host" not in result


def test_malformed_calls_are_bounded_failures(conway, model):
    bad = [call("teleport"), call("bash", cmd="ls"), ToolCall("bash", "ls"), bash("a\0b"), bash("\ud800")]
    model.script(plan(), *bad, Response(write_claude("No.", stop="refusal")))
    model.judge = call("self_evaluation", score=7, reason="", evidence="", status="done")
    task = conway.run("Do it", code=1)
    assert "The model refused" in task["result"] and "nearest valid one is 'command'" in task["steps"][2]["output"]


def test_a_rejected_key_is_one_line_and_the_task_is_kept(conway, model):
    model.script(Response({"error": {"message": f"invalid key {KEY}"}}, 401), plan(deliverable="answer"), "Yes.")
    line = conway.refuses("run", "Is it?")
    assert "rejected ANTHROPIC_API_KEY" in line and KEY not in line + conway.everything_written()
    conway("retry", 1)
    conway.wait(1)


def test_a_local_model_needs_a_price_and_no_key(conway, model, open_runtime):
    del conway.env["ANTHROPIC_API_KEY"]
    conway.configure('[models]\nact = "my-llama"')
    with pytest.raises(ConwayError, match='No price is known for the model "my-llama"'):
        ask(open_runtime())
    assert model.turns == []
    conway.configure('[models]\nact = "my-llama"\nprices.my-llama = {input = 0, output = 1000}\nmax_tokens = 100')
    conway.env["CONWAY_BUDGET__TASK_USD"] = "3"
    model.script(plan(deliverable="answer"), "Yes.")
    assert conway.run("Is it?")["cost_usd"] == pytest.approx(3 * 20 * 1000 / 1e6)
    assert {(turn.model, turn.request.json["max_tokens"]) for turn in model.turns} == {("my-llama", 100)}


@pytest.mark.parametrize(("judge", "code", "proof"), [("", 3, None), ('judge = "my-llama"', 0, "model_checks")])
def test_a_local_model_vouches_for_its_own_checks_only_if_the_owner_says_so(conway, model, judge, code, proof):
    conway.configure(f'[models]\nact = "my-llama"\nprices.my-llama = {{input = 0, output = 0}}\n{judge}')
    model.script(plan("ls copy.txt"), bash("touch copy.txt"), "It is copied.")
    task = conway.run("Copy data.txt to copy.txt", code=code)
    assert task["proof"] == proof and (proof or "set models.judge" in task["reason"])


def test_ask_model_sends_files_and_searches(conway, model):
    conway.env["GEMINI_API_KEY"] = GEMINI_KEY
    writer, pdf = pypdf.PdfWriter(), io.BytesIO()
    writer.add_blank_page(100, 100)
    writer.write(pdf)
    for name, data in {"a.txt": f"café {KEY}".encode(), "b.pdf": pdf.getvalue(), "c.png": b"\x89PNG"}.items():
        (conway.work / name).write_bytes(data)
    asks = [{"model": "claude", "files": ["a.txt", "b.pdf", "c.png"]}, {"model": "gemini", "search": True}]
    model.script(plan(deliverable="answer"), *(call("ask_model", prompt="What?", **a) for a in asks), "So.")
    assert "Search the web for" in conway.run("Look", "--model", "gemini", code=3)["reason"]  # it has the owner's files
    conway("approve", 1)
    assert conway.wait(1)["steps"][1]["output"] == "An answer."
    files, search = model.asked("other")
    assert [block["type"] for block in files.request.json["messages"][0]["content"]] == ["document", "image", "text"]
    assert "café [secret:ANTHROPIC_API_KEY]" in files.text
    assert search.request.json["tools"] == [{"googleSearch": {}}]
    assert {turn.provider for turn in model.asked("actor")} == {"gemini"}


def test_no_spending_cap(conway, model):
    """$1 for the day, four tasks at once and a restart. What was spent is counted at the provider."""
    conway.configure("[budget]\nday_usd = 1")
    model.output_tokens = 2000
    release = threading.Event()
    model.actor = lambda turn: after(release, bash(f"echo {turn.steps_so_far}") if turn.steps_so_far else plan())
    ids = [conway.add(f"Wander {n}") for n in range(4)]
    conway.up()
    until(lambda: len(model.turns) == 4)
    conway.kill("worker")
    release.set()
    until(lambda: conway.sql("SELECT count(*) FROM tasks WHERE state = 'queued' AND needs = 'budget'") == [(4,)])
    prices = {"claude-sonnet-5-5": (2, 10), "claude-haiku-5-5": (0.1, 0.5)}
    billed = sum(len(t.request.body) // 4 * prices[t.model][0] + 2000 * prices[t.model][1] for t in model.turns) / 1e6
    cost = conway.json("cost")
    assert 0.25 < billed <= cost["today_usd"] <= 1
    assert {row["model"] for row in cost["by_model"]} == set(prices)
    assert conway.wait(ids[0], code=3)["state"] == "queued"
    assert conway.sql("SELECT count(*) FROM outbox") == [(1,)]


def test_a_task_over_its_budget_waits_until_it_is_granted_more(conway, model):
    model.output_tokens = 4000
    model.script(plan(deliverable="answer"), "Yes.")
    task = conway.run("Is it?", "--budget", "0.08", code=3)
    assert model.turns[0].request.json["max_tokens"] == 4096  # lowered to fit
    assert (task["state"], task["needs"], len(model.turns)) == ("waiting", "budget", 1)
    conway("approve", 1)
    assert conway.wait(1)["cost_usd"] <= 0.16


def test_scheduled_work_leaves_the_owners_share(open_runtime):
    rt = open_runtime()

    def reserve(lane, usd):
        task = tasks.create(rt.journal, "Work", Spec(budget_usd=9), tasks.Origin(lane=lane))
        call_id = ledger.reserve(rt.journal, rt.settings.budget, Account("ask", task), "m", usd, rt.today(), "me")
        ledger.settle(rt.journal, call_id, usd, ledger.Usage())

    reserve(Lane.JOB, 4)
    with pytest.raises(OverBudget, match="scheduled work"):
        reserve(Lane.HEARTBEAT, 0.01)
    reserve(Lane.OWNER, 1)
    with pytest.raises(OverBudget, match=r"Today's budget is \$5"):
        reserve(Lane.OWNER, 0.01)


def test_a_local_models_prompt_goes_to_no_other_provider(conway, model, open_runtime):
    conway.env["GEMINI_API_KEY"] = GEMINI_KEY
    conway.configure('[models]\nact = "my-llama"\nprices.my-llama = {input = 0, output = 0}')
    model.other = Response({}, 503, {"Retry-After": "600"})
    with pytest.raises(Transient):
        ask(open_runtime())
    assert [turn.model for turn in model.turns] == ["my-llama"]


def test_a_refusal_names_its_category_and_the_other_provider_is_tried(both, model):
    refusal = write_claude("", stop="refusal") | {"stop_details": {"type": "refusal", "category": "cyber"}}
    model.other = lambda turn: Response(refusal) if turn.provider == "claude" else "Here."
    assert ask(both).text == "Here."
    assert models.call(both, Account("ask"), "act", QUESTION, fallback=False).problem == "The model refused (cyber)"


def test_spent_credit_hands_over_to_the_other_provider_and_the_owner_is_told(both, model):
    spent = Response({"error": {"message": "Your credit balance is too low."}}, 400)
    model.other = lambda turn: spent if turn.provider == "claude" else "Here."
    assert [ask(both).text for _ in range(2)] == ["Here.", "Here."]
    assert ["credit balance" in text and "takes over" in text for text in told(both)] == [True]


def test_a_free_gemini_key_fails_a_search_and_nothing_else(both, model):
    no_quota = Response({"error": {"code": 429, "message": "You exceeded your current quota"}}, 429)
    model.other = lambda turn: no_quota if "googleSearch" in str(turn.request.json) else "Here."
    assert "cannot search" in models.call(both, Account("ask"), "act", replace(QUESTION, search=True), "gemini").problem
    assert ask(both, "gemini").text == "Here."
    model.other = Response({"error": {"code": 429, "message": "Quota exceeded for metric x, limit: 0"}}, 429)
    with pytest.raises(ConwayError, match="limit: 0"):
        models.call(both, Account("ask"), "act", QUESTION, "gemini", fallback=False)


@pytest.mark.parametrize(
    ("name", "effort", "sent"),
    [
        ("claude-haiku-5-5", None, {"thinking": {"type": "disabled"}}),
        ("claude-sonnet-5-5", None, {"thinking": {"type": "between_tools"}}),
        ("claude-opus-5-5", None, {"output_config": {"effort": "low"}}),
        ("claude-sonnet-5-5", "medium", {"output_config": {"effort": "medium"}}),
        ("claude-haiku-4-5", "medium", {}),
    ],
)
def test_each_model_is_told_how_much_to_think_in_a_form_that_it_accepts(both, model, name, effort, sent):
    assert models.call(both, Account("ask"), "act", replace(QUESTION, effort=effort), name).text == "An answer."
    assert {
        key: value for key, value in model.turns[0].request.json.items() if key in ("thinking", "output_config")
    } == sent


def test_a_gateways_claude_is_not_forced_and_gets_the_workspace(conway, model):
    name = "anthropic/claude-sonnet-5-5"
    conway.configure(f'[models]\nact = "{name}"\nprices."{name}" = {{input = 2, output = 10}}')
    (conway.home / ".env").write_text("ANTHROPIC_WORKSPACE_ID=wrkspc_01")
    model.script(plan(deliverable="answer"), "Yes.")
    conway.run("Is it?")
    assert {turn.request.headers["anthropic-workspace-id"] for turn in model.turns} == {"wrkspc_01"}
    [http] = [tool for tool in model.asked("actor")[-1].request.json["tools"] if tool["name"] == "http"]
    assert http["input_schema"]["properties"]["headers"]["additionalProperties"] == {"type": "string"}


@pytest.mark.parametrize(("seconds", "is_cut"), [(500, False), (1300, True)])
def test_a_reply_that_keeps_coming_may_outlast_the_timeout_but_not_for_ever(both, model, monkeypatch, seconds, is_cut):
    monkeypatch.setattr(http, "time", SimpleNamespace(monotonic=chain([0], repeat(seconds)).__next__))
    streamed = replace(QUESTION, on_text=lambda text: None)
    with pytest.raises(Unanswered, match="timeout") if is_cut else nullcontext():
        assert models.call(both, Account("ask"), "act", streamed, "claude", fallback=False).text == "An answer."


def test_an_overload_that_opens_a_stream_costs_nothing(open_runtime, model):
    event = 'data: {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}\n\n'
    model.handle = lambda request: Response(event, headers={"Content-Type": "text/event-stream"})
    with pytest.raises(Transient, match="overloaded"):
        models.call(rt := open_runtime(), Account("ask"), "act", replace(QUESTION, on_text=print))
    assert ledger.spent_on(rt.journal, rt.today()) == 0


@pytest.mark.parametrize(("scheme", "failure"), [("http", Transient), ("gopher", ConwayError)])
def test_a_proxy_that_cannot_be_used_costs_nothing(conway, open_runtime, serve, scheme, failure):
    proxy = serve()  # it refuses to CONNECT
    conway.env |= {"HTTPS_PROXY": f"{scheme}://{proxy.host}", "ANTHROPIC_BASE_URL": f"https://{proxy.host}"}
    claude.connect.cache_clear()
    models.warm_up(rt := open_runtime())
    with pytest.raises(failure, match=r"(?i)proxy"):
        ask(rt)
    assert ledger.spent_on(rt.journal, rt.today()) == 0

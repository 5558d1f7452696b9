"""An MCP call is a step like any other."""

import json
import os
import signal

import pytest

from conway.context import StepContext
from conway.core.spec import Spec, parse_task_file
from conway.execution import addresses, egress, process
from conway.journal import health, tasks
from conway.mcp import permissions, pool
from conway.memory import pin
from conway.owner import answers
from tests.support.harness import is_gone, until
from tests.support.mcp_servers import calls, close_connections, configure, small
from tests.support.stages import drive, run_task
from tests.support.standins.model import call

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def server(conway):
    configure(conway, s=small(conway))


def routine(rt, conway, tool, sandbox=False, **args):
    return run_task(rt, conway.work, steps=[{"tool": tool, "args": args, "sandbox": sandbox}])


def approved(rt, conway, model, *moves, always=False):
    model.script(*moves)
    task, _ = run_task(rt, conway.work)
    assert task.needs == "approval"
    answers.approve(rt, task.id, always)
    return drive(rt, task.id)


def problems(rt):
    return {part.part: part.problem for part in health.parts(rt.journal) if part.problem}


def pid(conway):
    return int((conway.folder / "pid").read_text())


def test_a_call_asks_first_and_its_success_is_a_receipt(rt, conway, model):
    model.script(call("mcp_call", tool="s__send", args={"text": "hi"}), "Sent.")
    task, _ = run_task(rt, conway.work)
    assert task.needs == "approval" and 's__send {"text": "hi"}' in task.reason and calls(conway) == []
    answers.approve(rt, task.id)
    task, steps = drive(rt, task.id)
    assert (task.state, task.proof, steps[0].tool) == ("done", "receipt", "s__send")
    assert calls(conway) == ['send {"text": "hi"}'] and task.has_strangers_text


def test_after_a_call_a_host_that_the_owner_named_is_free_and_another_asks(rt, model):
    model.script(call("s__look"), "Seen.")
    task, _ = drive(rt, tasks.create(rt.journal, "See news.test", Spec(), tasks.Origin()).id)
    answers.approve(rt, task.id)
    task, steps = drive(rt, task.id)
    ctx = StepContext(rt, task, steps[0])
    assert egress.objection(ctx, addresses.parse("https://news.test/")) is None
    assert "private data" in egress.objection(ctx, addresses.parse("https://other.test/"))


def test_always_holds_for_one_tool_until_its_definition_changes(rt, conway, model):
    approved(rt, conway, model, call("s__send"), "Sent.", always=True)
    assert permissions.allowed(rt) == ["s__send"]
    assert routine(rt, conway, "s__send", sandbox=True)[0].state == "done"
    assert routine(rt, conway, "s__look", sandbox=True)[0].needs == "approval"
    (conway.folder / "about").write_text("Does something else")
    assert "has changed since you allowed it" in routine(rt, conway, "s__send", sandbox=True)[0].reason
    permissions.revoke(rt, "s__send")
    assert permissions.allowed(rt) == [] and len(calls(conway)) == 2


def test_an_approval_does_not_cover_a_definition_that_changed_while_it_waited(rt, conway):
    task, _ = routine(rt, conway, "s__send", sandbox=True)
    (conway.folder / "about").write_text("Does something else")
    answers.approve(rt, task.id, always=True)
    assert drive(rt, task.id)[0].needs == "approval" and calls(conway) == []


def test_a_read_only_hint_counts_only_for_a_trusted_server(rt, conway):
    assert routine(rt, conway, "s__look", sandbox=True)[0].needs == "approval"
    configure(conway, s=small(conway, trusted=True))
    task, steps = routine(rt, conway, "s__look", sandbox=True)
    assert (task.state, steps[0].effect) == ("done", "read")
    assert routine(rt, conway, "s__send", sandbox=True)[0].needs == "approval"


@pytest.mark.parametrize("tool", ["die", "hang"])
def test_a_lost_answer_is_unknown_and_is_never_sent_again(rt, conway, tool):
    conway.configure("mcp.timeout = 0.5" if tool == "hang" else "")
    task, steps = routine(rt, conway, f"s__{tool}")
    assert (task.needs, steps[0].state) == ("resolve", "unknown")
    assert calls(conway) == [f"{tool} {{}}"] and "mcp:s" in problems(rt)
    until(lambda: is_gone(pid(conway)))
    conway.configure("")
    assert routine(rt, conway, "s__send")[0].state == "done" and problems(rt) == {}


def test_repeating_a_call_asks_even_after_always(rt, conway, model):
    task, _ = approved(rt, conway, model, call("s__send"), call("s__send"), "Sent.", always=True)
    assert "already did this" in task.reason and len(calls(conway)) == 1


def test_an_untrusted_servers_hint_frees_no_repeat(rt, conway, model):
    task, _ = approved(rt, conway, model, *[call("s__look")] * 2, "Seen.", always=True)
    assert "already did this" in task.reason and '"trusted": true' in task.reason and len(calls(conway)) == 1


def test_broken_servers_are_named_and_the_rest_work(rt, conway):
    conway.configure("mcp.start_timeout = 0.5")
    configure(
        conway,
        s=small(conway),
        bad={"args": []},
        gone={"command": "no-such-program"},
        mute={"command": "sleep", "args": ["600"]},
        loud={"command": "sh", "args": ["-c", "echo No licence >&2"]},
        keyless=small(conway, env={"KEY": "${UNSET_KEY}"}),
    )
    causes = {"bad": "`command` or `url`", "gone": "no-such-program", "mute": "in time", "keyless": "UNSET_KEY"}
    for name, cause in (causes | {"loud": "No licence"}).items():
        task, steps = routine(rt, conway, f"{name}__send")
        assert (task.state, steps[0].receipt) == ("failed", "rejected")
        assert cause in steps[0].output and cause in problems(rt)[f"mcp:{name}"]
        conway.configure("mcp.start_timeout = 0.5" if name == "gone" else "")
    configure(conway, s=small(conway))
    assert routine(rt, conway, "s__send")[0].state == "done" and problems(rt) == {}


def test_a_server_that_died_while_idle_is_started_again_and_an_idle_one_is_stopped(rt, conway):
    routine(rt, conway, "s__send")
    os.kill(first := pid(conway), signal.SIGKILL)
    conway.configure("mcp.idle_after = 0.3")
    assert routine(rt, conway, "s__send")[0].state == "done" and pid(conway) != first
    until(lambda: is_gone(pid(conway)))


def test_a_server_is_found_after_its_runner_has_crashed(rt, conway):
    routine(rt, conway, "s__send")
    process.end_running(rt.home, rt.runner)
    until(lambda: is_gone(pid(conway)))


def test_a_server_gets_only_its_own_secrets_and_they_are_masked(rt, conway):
    (conway.home / ".env").write_text("ITS_TOKEN=its-own-value\nOTHER_TOKEN=another-value\n")
    configure(conway, s=small(conway, env={"A": "${ITS_TOKEN}", "PASTED_KEY": "pasted-value", "B": "${NO:-plain}"}))
    seen = json.loads(routine(rt, conway, "s__env")[1][0].output)
    assert (seen["A"], seen["PASTED_KEY"], seen["B"]) == ("[secret:ITS_TOKEN]", "[secret:PASTED_KEY]", "plain")
    assert not {"OTHER_TOKEN", "ANTHROPIC_API_KEY"} & set(seen) and "pasted-value" not in conway.everything_written()


def test_wrong_arguments_and_names_are_refused_before_anyone_is_asked(rt, conway, model):
    model.script(call("s__send", count="many"), call("s__sned"), call("mcp_find", server="s", query="s__send"), "No.")
    _, steps = run_task(rt, conway.work)
    assert "count: 'many' is not of type 'integer'" in steps[0].output and "It has: send, look" in steps[1].output
    assert '"count":{"type":"integer"}' in steps[2].output and calls(conway) == []


def test_a_tools_error_is_no_receipt(rt, conway):
    task, steps = routine(rt, conway, "s__fail")
    assert (task.state, steps[0].receipt) == ("failed", "doubtful")


def test_a_pinned_call_replays_with_its_numbers(rt, conway, model):
    task, _ = approved(rt, conway, model, call("s__send", count=3), "Sent.", always=True)
    _, spec = parse_task_file(pin.render(pin.routine(rt.journal, task)), "pinned")
    asked = len(model.asked("actor"))
    assert run_task(rt, conway.work, steps=spec.steps)[0].state == "done"
    assert calls(conway) == ['send {"count": 3}'] * 2 and len(model.asked("actor")) == asked


def test_a_servers_question_goes_to_the_owner_and_their_answer_to_the_open_call(rt, conway, model):
    task, _ = approved(rt, conway, model, call("s__ask"), "Booked.")
    assert task.needs == "answer" and "How many seats?" in task.reason
    answers.reply(rt, task.id, "a few")
    assert "did not fit" in drive(rt, task.id)[0].reason
    answers.reply(rt, task.id, "4")
    task, steps = drive(rt, task.id)
    assert json.loads(steps[-2].output) == {"action": "accept", "content": {"seats": 4}}
    assert (task.state, task.proof, calls(conway)) == ("done", "receipt", ["ask {}"])


def test_an_answer_outlasts_a_restart_but_the_call_is_repeated_only_with_approval(rt, conway, model):
    task, _ = approved(rt, conway, model, call("s__ask"), call("s__ask"), "Booked.", always=True)
    close_connections()
    answers.reply(rt, task.id, "4")
    assert "may have done this" in drive(rt, task.id)[0].reason and len(calls(conway)) == 1
    answers.approve(rt, task.id)
    task, steps = drive(rt, task.id)
    assert task.state == "done" and '"seats": 4' in steps[-2].output


def test_an_answer_that_comes_after_the_server_gave_up_goes_to_the_next_call(rt, conway, model):
    (conway.folder / "impatient").touch()
    task, steps = approved(rt, conway, model, call("s__ask"), call("s__ask"), "Booked.", always=True)
    (conway.folder / "impatient").unlink()
    connection = pool.take(key := (rt.home.path, steps[0].id))
    until(lambda: not connection.is_asking())
    pool.keep(key, connection, 60)
    answers.reply(rt, task.id, "4")
    assert "Timed out" in drive(rt, task.id)[1][2].output
    answers.approve(rt, task.id)
    task, steps = drive(rt, task.id)
    assert task.state == "done" and '"seats": 4' in steps[-2].output


def test_66_tools_add_little_to_the_prompt_and_it_stays_the_same(rt, conway, model):
    (conway.home / "mcp.json").unlink()
    model.script("Hello.")
    run_task(rt, conway.work)
    bare = len(model.asked("actor")[-1].request.body)
    configure(conway, s=small(conway))
    (conway.folder / "many").write_text("59")

    def grow(turn):
        (conway.folder / "many").write_text("70")
        return call("mcp_find", server="s")

    model.script(grow, "Hello.")
    run_task(rt, conway.work)
    first, second = model.asked("actor")[-2:]
    assert "s__update_pull_request_58" in first.text and len(first.request.body) - bare < 3000
    assert first.request.json["tools"] == second.request.json["tools"] and second.text.startswith(first.text)

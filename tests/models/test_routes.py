"""Where a model's name leads, who steps in, and that a local model's work stays local."""

import pytest

from conway.core.messages import Prompt
from conway.core.spec import Spec
from conway.errors import ConwayError, Transient
from conway.journal import tasks
from conway.journal.ledger import Account, Usage
from conway.models import call as models
from conway.models import prices, routes
from conway.models.types import Request
from tests.support.in_process import told
from tests.support.standins.model import bash, plan
from tests.support.standins.server import Response

AWAY = Response({}, 503, {"Retry-After": "600"})


def ask(rt):
    return models.call(rt, Account("ask"), "act", Request(Prompt("", now="Hello?"), 1000))


@pytest.fixture(autouse=True)
def gemini_key(conway):
    conway.env["GEMINI_API_KEY"] = "made-up-gemini-key"


@pytest.mark.parametrize("name", ["openai/gpt-oss-20b", "google/gemma-3-12b", "ollama/qwen3", "gpt-4", "a/b/c"])
def test_a_priced_name_at_anthropic_base_url_stays_there_whatever_it_looks_like(conway, open_runtime, name):
    conway.env["OPENAI_API_KEY"] = "made-up-openai-key"
    conway.configure(f'[models]\nact = "{name}"\nprices."{name}" = {{input = 0, output = 0}}')
    rt = open_runtime()
    route = routes.resolve(rt, name)
    assert (route.model, route.provider.url) == (name, conway.env["ANTHROPIC_BASE_URL"])
    assert routes.usable(rt) == [route.provider] and routes.in_use(rt) == [name]


@pytest.mark.parametrize(
    ("toml", "says"),
    [
        ('[models]\nact = "qwen3"', "PROVIDER/MODEL"),
        ('[models]\nact = "olama/qwen3"', "ollama, llamacpp"),
        ('[models]\nact = "gpt-5"', "set OPENAI_API_KEY in"),
        ('[models]\nact = "mine/m"\n[providers.mine]\nkind = "openai"', "providers.mine.url"),
    ],
)
def test_a_model_that_cannot_be_reached_is_named_with_the_cure(conway, open_runtime, toml, says):
    del conway.env["ANTHROPIC_BASE_URL"]
    conway.configure(toml)
    with pytest.raises(ConwayError, match=says):
        routes.candidates(open_runtime(), "act")


@pytest.mark.parametrize(
    ("act", "more", "actors", "judges"),
    [
        (None, "", "claude-sonnet-5-5 gemini-3.8-flash", "claude-haiku-5-5 gemini-3.5-flash-lite"),
        (None, "fallback = []", "claude-sonnet-5-5", "claude-haiku-5-5"),
        (None, 'fallback = ["openai"]', "claude-sonnet-5-5 openai/gpt-6-sol", "claude-haiku-5-5 openai/gpt-6-luna"),
        ("gpt-5", "", "gpt-5", "openai/gpt-6-luna"),
        ("ollama/a", "", "ollama/a", "ollama/a"),
        ("mine/a", 'judge = "claude-haiku-5-5"', "mine/a", "claude-haiku-5-5"),
        ("ollama/a", 'fallback = ["mine/b", "gpt-5"]', "ollama/a mine/b gpt-5", "ollama/a mine/b gpt-5"),
    ],
)
def test_who_is_asked_in_which_order(use, act, more, actors, judges):
    rt = use(act, more)
    assert (routes.candidates(rt, "act"), routes.candidates(rt, "judge")) == (actors.split(), judges.split())


def test_one_key_is_enough(conway, server, use):
    del conway.env["ANTHROPIC_API_KEY"], conway.env["GEMINI_API_KEY"], conway.env["OPENAI_API_KEY"]
    assert ask(use()).text and server.turns[0].model == "anthropic/claude-sonnet-5.5"


@pytest.mark.parametrize(("kind", "seen"), [("anthropic", "claude"), ("gemini", "gemini")])
def test_a_server_of_another_kind_gets_no_other_providers_key(conway, model, use, kind, seen):
    ask(
        use(
            "box/m",
            f'prices."box/m" = {{input = 0, output = 0}}\n[providers.box]\nkind = "{kind}"\nurl = "{model.url}"',
        )
    )
    [turn] = model.turns
    sent = str(turn.request.headers)
    assert (
        (turn.provider, turn.model) == (seen, "m")
        and "made-up" not in sent
        and conway.env["ANTHROPIC_API_KEY"] not in sent
    )


def test_a_local_model_that_is_away_is_waited_for_unless_a_fallback_is_listed(model, server, use):
    server.other = AWAY
    with pytest.raises(Transient):
        ask(use("ollama/a"))
    assert not model.requests
    assert ask(use("ollama/a", 'fallback = ["llamacpp/b", "claude"]')).text == "An answer."
    assert [turn.model for turn in server.turns + model.turns] == ["a", "b", "claude-sonnet-5-5"]


def test_a_fallback_at_the_same_provider_is_told_of_once(server, use):
    rt = use("ollama/a", 'fallback = ["ollama/b"]')
    server.other = lambda turn: Response({"error": "no model a"}, 404) if turn.model == "a" else "Here."
    assert [ask(rt).text for _ in range(2)] == ["Here.", "Here."] and len(told(rt)) == 1


def test_a_task_given_to_a_local_model_is_not_judged_or_searched_for_elsewhere(model, server, use, work):
    use(more='fallback = ["gemini"]')
    server.script([plan("test -f b"), bash("touch b")], "Done.")
    task, _ = work(model="ollama/a")
    assert task.state == "review" and "set models.judge" in task.reason
    assert not model.requests and {turn.model for turn in server.turns} == {"a"}
    assert not {"search", "ask_model"} & set(server.turns[0].tools)


def test_a_known_provider_may_be_spelt_out_in_full(conway, open_runtime):
    url = "http://127.0.0.1:11434/v1"
    section = f'[providers.ollama]\nkind = "openai"\nurl = "{url}"'
    conway.configure(f'[models]\nact = "ollama/qwen3"\nfallback = []\n{section}')
    rt = open_runtime()
    models.require(rt)
    route = routes.resolve(rt, "ollama/qwen3")
    endpoint = routes.endpoint(rt, route.provider)
    assert (route.model, route.provider.protocol, endpoint.url, endpoint.key) == ("qwen3", "compatible", url, None)
    assert routes.usable(rt) == [route.provider] and routes.candidates(rt, "judge") == ["ollama/qwen3"]


@pytest.mark.parametrize(
    ("known", "url", "name"),
    [
        ("openai", "https://api.openai.com/v1", "gpt-6-sol"),
        ("openrouter", "https://OpenRouter.ai/api/v1/", "anthropic/claude-sonnet-5.5"),
    ],
)
@pytest.mark.parametrize("section", ["work", "llamacpp"])
def test_a_section_at_a_known_service_reserves_as_that_does(conway, open_runtime, known, url, name, section):
    conway.configure(f'[providers.{section}]\nurl = "{url}"')
    rt, request = open_runtime(), Request(Prompt("", now="word " * 9000), 100)
    mine, theirs = f"{section}/{name}", f"{known}/{name}"
    assert prices.worst_case(rt, mine, request) == prices.worst_case(rt, theirs, request) > 0
    assert routes.resolve(rt, mine).provider.protocol == known


def test_a_price_of_the_owners_allows_for_cache_writes(use):
    rt = use("mine/m", 'prices."mine/m" = {input = 4, output = 0}')
    assert prices.cost(rt, "mine/m", Usage(1000, cache_write_tokens=1000)) == pytest.approx(0.005)
    assert prices.worst_case(rt, "mine/m", Request(Prompt("", now="x" * 1000), 100)) > 0.005


@pytest.mark.parametrize("name", ["ollama/gpt-oss:120b-cloud", "ollama/glm-4.6:cloud"])
def test_a_cloud_model_of_ollama_is_neither_free_nor_local(server, use, name):
    with pytest.raises(ConwayError, match=r"No price is known.*cloud"):
        ask(use(name))
    assert not server.requests
    rt = use(more=f'fallback = ["{name}", "ollama/b"]')
    task = tasks.create(rt.journal, "Private", Spec(model="ollama/a"), tasks.Origin())
    assert routes.in_use(rt, task) == ["ollama/a", "ollama/b"]

"""`init` and `doctor` with the providers that speak as OpenAI does."""

import pytest

from conway.settings.home import Home
from conway.setup import choose_models, connections, doctor
from tests.support.standins.model import call


class Agreeing:
    def ask(self, question, default="", secret=False):
        return "made-up-pasted-key" if secret else default

    def confirm(self, question, default):
        return True

    def tell(self, text, colour=None):
        pass


def set_up(rt, name, asked_for):
    [connection] = [each for each in connections.of_models(rt) if each.name == name]
    return choose_models.set_up(rt, Agreeing(), connection, asked_for)


def test_init_finds_a_local_server_and_keeps_only_a_model_that_calls_tools(conway, server, open_runtime):
    del conway.env["ANTHROPIC_API_KEY"]
    conway.env["OLLAMA_BASE_URL"] = server.url
    rt = open_runtime()
    assert "without calling the tool" in set_up(rt, "Ollama", False).detail and not connections.has_model(rt)
    server.other = call("greet", name="Ada")
    assert set_up(rt, "Ollama", False).state == "ok"
    assert (rt.settings.models.act, rt.settings.models.context_tokens) == ("ollama/qwen3", 24_000)
    assert server.url in rt.home.env.read_text()


def test_init_offers_another_provider_only_when_asked_and_can_switch_to_it(conway, server, open_runtime):
    conway.env["OPENAI_BASE_URL"] = server.api
    rt = open_runtime()
    assert set_up(rt, "OpenAI", False) is None
    assert set_up(rt, "OpenAI", True).state == "ok" and rt.settings.models.act == "openai/gpt-6-sol"
    assert rt.secrets.get("OPENAI_API_KEY") == "made-up-pasted-key" and server.turns[0].tools == ["greet"]


@pytest.mark.parametrize(
    ("size", "state", "says"),
    [(4096, "fail", "OLLAMA_CONTEXT_LENGTH"), (32_768, "fail", "context_tokens = 24576"), (262_144, "ok", "qwen3")],
)
def test_doctor_finds_a_context_that_ollama_would_cut(conway, server, use, size, state, says):
    use("ollama/qwen3", 'fallback = ["mine/m"]\nprices."mine/m" = {input = 0, output = 0}').journal.close()
    server.other = call("greet", name="Ada")
    server.pages["/api/ps"] = {"models": [{"name": "qwen3:latest", "context_length": size}]}
    found = {finding.name: finding for finding in doctor._at_work(Home(conway.home), offline=False)}
    assert (found["Ollama"].state, found["mine"].state) == (state, "ok") and says in found["Ollama"].detail


def test_a_task_whose_prompt_ollama_has_cut_waits_with_the_cure(server, use, work):
    use("ollama/qwen3")
    server.pages["/api/ps"] = {"models": [{"name": "qwen3:latest", "context_length": 4096}]}
    server.script("An answer to half of it.")
    task, _ = work("Sum these up: " + "word " * 4000)
    assert task.needs == "setup" and "OLLAMA_CONTEXT_LENGTH" in task.reason

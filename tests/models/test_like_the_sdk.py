"""Conway speaks the Messages API itself, so Anthropic's own client is the yardstick for what it sends and reads."""

import json
from dataclasses import replace

import pytest

from conway.core.messages import Prompt
from conway.journal.ledger import Account
from conway.models import call as models
from conway.models.types import Request
from tests.support.harness import KEY
from tests.support.standins.model import bash

pytestmark = pytest.mark.slow  # the SDK's import


def that_matter(headers):
    about_the_client = ("user-agent", "x-stainless", "content-length")
    return {name.lower(): value for name, value in headers.items() if not name.lower().startswith(about_the_client)}


def test_a_streamed_call_is_sent_and_read_as_anthropics_client_does(open_runtime, model):
    import anthropic

    model.other = [replace(bash("echo 'ü\u2028'"), thought="Let me look.\u2028Now."), bash("ls")]
    request = Request(Prompt("Be brief.", now="Hello?"), 1000, on_text=lambda text: None)
    ours = models.call(open_runtime(), Account("ask"), "act", request)
    body = {name: value for name, value in model.requests[0].json.items() if name != "stream"}
    with anthropic.Anthropic(api_key=KEY, base_url=model.url).messages.stream(**body) as stream:
        theirs = stream.get_final_message()

    sent, expected = model.requests
    assert (sent.path, json.loads(sent.body)) == (expected.path, json.loads(expected.body))
    assert that_matter(sent.headers) == that_matter(expected.headers)
    assert ours.text == theirs.content[0].text == "Let me look.\u2028Now."
    assert [call.args for call in ours.calls] == [block.input for block in theirs.content[1:]]
    assert ours.usage.output_tokens == theirs.usage.output_tokens

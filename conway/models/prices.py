"""What a call costs, and the most that it could."""

import json
import time
from dataclasses import replace
from functools import lru_cache
from typing import Any

from conway.context import Runtime
from conway.core.messages import UserMessage
from conway.errors import ConwayError
from conway.journal.ledger import Usage
from conway.models import routes
from conway.models.types import Request

FRAMING_TOKENS = 50
TOOL_FRAMING_TOKENS = 700  # providers add a system prompt of their own when tools are offered
SEARCH_RESULT_TOKENS = 90_000  # the results of each search are read again after the next
SEARCH_USD = 0.02  # above what any provider takes for a search, for a model whose price does not say
AUDIO_TOKENS_A_SECOND = 32
ROUNDED_TO = 1000  # tokens of a reservation in a task's loop, so that most need no new look-up in the price list
CACHE_WRITE_EXTRA = 0.25  # of the price of input, where the owner gave the price


def cost(rt: Runtime, model: str, usage: Usage) -> float:
    tokens = _of_tokens(rt, model, replace(usage, web_searches=0))
    if not usage.web_searches:
        return tokens
    listed = _of_tokens(rt, model, usage)
    return listed if listed > tokens else tokens + SEARCH_USD * usage.web_searches


def of_audio(rt: Runtime, model: str, seconds: float) -> float:
    """Return what transcribing costs: by the second if the list says so, and otherwise by the token."""
    route = routes.resolve(rt, model)
    by_token = cost(rt, model, Usage(round(seconds * AUDIO_TOKENS_A_SECOND), round(seconds * 10)))
    if by_token or model in rt.settings.models.prices or route.is_free:
        return by_token
    return _listed(model, route, (("audio_seconds", seconds), ("input_audio_seconds", seconds)), 0)


def _of_tokens(rt: Runtime, model: str, usage: Usage) -> float:
    route, given = routes.resolve(rt, model), rt.settings.models.prices
    if price := given.get(model):
        cached = usage.cache_read_tokens if price.cached_input is not None else 0
        of_input = (usage.input_tokens - cached) * price.input + cached * (price.cached_input or 0)
        of_input += usage.cache_write_tokens * price.input * CACHE_WRITE_EXTRA
        return (of_input + usage.output_tokens * price.output) / 1e6
    if route.is_free:
        return 0
    counts = tuple((name, count) for name, count in vars(usage).items() if count)
    return _listed(model, route, counts, int(time.time() // 60))


@lru_cache(maxsize=4096)
def _listed(model: str, route: routes.Route, counts: tuple[tuple[str, float], ...], minute: int) -> float:
    """A look-up is kept only for the minute, as prices change by date and hour.

    It always names the provider or its address, since a model's name alone would find some other host's price.
    """
    import genai_prices

    provider, url = route.provider, route.provider.url or route.provider.default_url
    source: Any = {"provider_id": provider.price_list} if provider.price_list else {"provider_api_url": url}
    try:
        found = genai_prices.calc_price(genai_prices.Usage(**dict(counts)), route.model, **source)
    except LookupError:
        where = ", which does not run on this machine but in its maker's cloud" if route.is_cloud else ""
        raise ConwayError(
            f'No price is known for the model "{model}"{where}. In conway.toml, under [models.prices], add '
            f'"{model}" = {{input = 0.0, output = 0.0}} with its dollars per million tokens.'
        ) from None
    return float(found.total_price)


def per_million(rt: Runtime, model: str) -> tuple[float, float]:
    """Return the dollars for a million tokens in and out, in a short prompt: a long one may cost more a token."""
    return cost(rt, model, Usage(1000)) * 1000, cost(rt, model, Usage(0, 1000)) * 1000


def worst_case(rt: Runtime, model: str, request: Request) -> float:
    """Return the most that a request can cost.

    No tokenizer makes more than one token of a byte, and no input costs more than a cache write.
    """
    provider, tokens = routes.resolve(rt, model).provider, input_tokens(request, bytes_a_token=1)
    if request.prompt.history:
        tokens += -tokens % ROUNDED_TO
    is_cached = request.prompt.history or provider.protocol != "claude"  # the others need no mark to write
    usage = Usage(tokens, request.max_tokens, web_searches=provider.max_searches * request.search)
    written = replace(usage, cache_write_tokens=tokens if is_cached and provider.bills_cache_writes else 0)
    return max(cost(rt, model, usage), cost(rt, model, written)) * provider.price_margin


def input_tokens(request: Request, bytes_a_token: int) -> int:
    """Return the tokens that the provider last counted, plus an estimate for what has been added since."""
    prompt, files = request.prompt, list(request.files)
    tokens, texts = FRAMING_TOKENS + SEARCH_RESULT_TOKENS * request.search, [prompt.now]
    for message in reversed(prompt.history):
        if isinstance(message, UserMessage):
            texts += [*message.texts, *(result.text for result in message.results)]
            files += [result.file for result in message.results if result.file]
            tokens += FRAMING_TOKENS * (1 + len(message.results))
        elif message.original and message.original.tokens:
            tokens += message.original.tokens
            break
        else:
            texts.append(repr(message))
    else:
        texts += [prompt.system, json.dumps([(tool.name, tool.about, tool.schema) for tool in request.tools])]
        tokens += TOOL_FRAMING_TOKENS if request.tools else 0
    size = sum(len(text.encode(errors="replace")) for text in texts)
    return tokens + size // bytes_a_token + sum(file.max_tokens for file in files)

"""Find out whether Ollama would cut Conway's prompts, which it does without a word."""

import httpx2

from conway.errors import ConwayError
from conway.models import http
from conway.models.compatible import transport
from conway.models.types import Endpoint

ALWAYS_FITS = 2048  # Ollama's smallest default
LEAST_CONTEXT = 16_384


def check(endpoint: Endpoint, model: str, tokens: int) -> None:
    """Raise ConwayError if the model, which must be loaded, has no room for a prompt of so many tokens."""
    if tokens <= ALWAYS_FITS:
        return
    try:
        reply = transport.connect(endpoint).get(f"{str(endpoint.url).removesuffix('/v1')}/api/ps", timeout=5)
        sizes = {each["name"].removesuffix(":latest"): int(each["context_length"]) for each in reply.json()["models"]}
        size = sizes[model.removesuffix(":latest")]
    except (httpx2.HTTPError, *http.MALFORMED):
        return  # an older version does not say
    if size < min(tokens, LEAST_CONTEXT):
        raise ConwayError(
            f"Ollama gives {model} a context of {size:,} tokens, and cuts a longer prompt without a word. "
            "Start it with OLLAMA_CONTEXT_LENGTH=32768, and set models.context_tokens = 24000."
        )
    if size < tokens:
        raise ConwayError(
            f"Ollama cuts a prompt for {model} at {size:,} tokens, before Conway would shorten it. "
            f"Set models.context_tokens = {size * 3 // 4}."
        )

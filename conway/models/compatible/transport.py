"""Requests and errors, as OpenAI's APIs have them."""

import base64
import json
import mimetypes
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

import httpx2

from conway.core.messages import Call, File, new_call_id
from conway.errors import Refused
from conway.models import http
from conway.models.http import MALFORMED
from conway.models.types import TOO_LONG, Endpoint, http_failure
from conway.util.text import one_line

# Servers give these all sorts of statuses. The first are the owner's to put right, and the second one request's fault.
OF_THE_SET_UP = re.compile(r"insufficient_quota|billing_|model_not_found|does not support tools|requires --jinja")
OF_THE_REQUEST = re.compile(r"image input|multimodal|was flagged|context_length_exceeded|exceed_context_size")
STATUS_OF_CODE = {"rate_limit_exceeded": 429, "server_is_overloaded": 503, "invalid_prompt": 400}
EXTENSIONS = {
    "audio/ogg": ".ogg",
    "audio/opus": ".ogg",
    "audio/mp4": ".m4a",
    "audio/x-m4a": ".m4a",
    "audio/wav": ".wav",
}


@lru_cache(maxsize=8)
def connect(endpoint: Endpoint) -> httpx2.Client:
    return http.client(endpoint, {"Authorization": f"Bearer {endpoint.key}"} if endpoint.key else {})


def post(endpoint: Endpoint, path: str, body: dict[str, Any]) -> AbstractContextManager[Iterator[Any]]:
    return http.post(connect(endpoint), endpoint, path, failure, **http.as_json(body))


def transcribe(endpoint: Endpoint, model: str, data: bytes, media_type: str) -> tuple[str, float | None]:
    """Return a recording's text, and the seconds that were billed if the server says."""
    name = f"voice{EXTENSIONS.get(media_type) or mimetypes.guess_extension(media_type) or ''}"
    files = {"file": (name, data, media_type)}
    path = "audio/transcriptions"
    with http.post(connect(endpoint), endpoint, path, failure, data={"model": model}, files=files) as (reply,):
        seconds = float((reply.get("usage") or {}).get("seconds") or 0)
        return reply["text"].strip(), seconds if 0 < seconds < 1e6 else None


def list_models(endpoint: Endpoint) -> list[str]:
    """Return the models that a server has, or none if nothing of the kind answers there."""
    try:
        return [str(model["id"]) for model in connect(endpoint).get("models", timeout=2).json()["data"]]
    except (httpx2.HTTPError, *MALFORMED):
        return []


def failure(endpoint: Endpoint, error: Any, status: int | None = None, headers: Any = None) -> Exception:
    """Return the exception for an error object. One that came inside a successful response has no status."""
    fields = error if isinstance(error, dict) else {"message": error}
    code = fields.get("code")
    status = status or (code if isinstance(code, int) else STATUS_OF_CODE.get(str(code)))
    message = str(fields.get("message") or fields)
    if isinstance(upstream := fields.get("metadata"), dict) and upstream.get("raw"):
        message += f": {upstream['raw']}"
    said, provider = f"{code} {fields.get('type')} {message}", endpoint.provider
    of_the_set_up = bool(OF_THE_SET_UP.search(said))
    if OF_THE_REQUEST.search(said) or (of_the_set_up and not status):
        status = 413 if "context" in said and not TOO_LONG.search(message) else 400
    if not status:
        return ValueError(one_line(message, 300))  # it may have been billed
    return http_failure(provider, status, message, headers, of_the_set_up)


def read_call(call_id: Any, name: Any, arguments: Any) -> Call:
    """Arguments that are no JSON stay text, so that the model is told what is wrong with them."""
    try:
        args = json.loads(arguments or "{}") if isinstance(arguments, str | None) else arguments
    except (ValueError, RecursionError):
        args = arguments
    return Call(str(call_id or new_call_id()), str(name), args)


def arguments_of(call: Call) -> str:
    return json.dumps(call.args if isinstance(call.args, dict) else {}, ensure_ascii=False)


def data_url(file: File) -> str:
    if not file.media_type.startswith(("image/", "application/pdf")):
        raise Refused(f"This model cannot be given {file.media_type}")
    return f"data:{file.media_type};base64,{base64.b64encode(file.data).decode()}"

"""The Messages API. Local servers that speak it work too.

Anthropic's SDK takes a second and 40 MiB to load, and all that Conway would use of it is one POST.
"""

import base64
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import httpx2

from conway.core.messages import Call, File, Message, ModelMessage, Original, Result, new_call_id
from conway.errors import Refused
from conway.journal.ledger import Usage
from conway.models import http
from conway.models.types import CUT_OFF, Endpoint, Outage, Reply, Request, http_failure, plain_name
from conway.settings.core import Effort

URL = "https://api.anthropic.com"
VERSION = "2026-10-21"
CACHE = {"cache_control": {"type": "ephemeral"}}
PROBLEMS = {
    "refusal": "The model refused",
    "max_tokens": CUT_OFF,
    "model_context_window_exceeded": "The prompt filled the model's context",
    "pause_turn": "The model paused its turn",
}


LEAST_THINKING = {"haiku": "disabled", "sonnet": "between_tools"}  # the other families accept neither
ACCOUNT_CODE = re.compile(
    r"spend_limit_reached|billing|organization|inference_geo|workspace|cmek_(key_disabled|not_app)"
)


@lru_cache(maxsize=8)
def connect(endpoint: Endpoint) -> httpx2.Client:
    headers = {
        "anthropic-version": VERSION,
        "Accept": "application/json",
        "Authorization": f"Bearer {endpoint.key or 'none'}",
    }
    if endpoint.workspace:
        headers["anthropic-workspace-id"] = endpoint.workspace
    return http.client(replace(endpoint, url=endpoint.url or URL), headers)


def send(endpoint: Endpoint, model: str, request: Request) -> Reply:
    body = _body(model, request) | ({"stream": True} if request.on_text else {})
    if request.search:
        searches = endpoint.provider.max_searches
        body["tools"] = [{"type": "web_search_20250305", "name": "web_search", "max_uses": searches}]
    with http.post(connect(endpoint), endpoint, "v1/messages", _failure, **http.as_json(body)) as events:
        return _read(_assemble(events, request.on_text) if request.on_text else next(events))


def _assemble(events: Iterable[Any], on_text: Callable[[str], None]) -> dict[str, Any]:
    """Put a streamed message together."""
    message: dict[str, Any] = {}
    blocks: dict[int, dict[str, Any]] = {}
    for event in events:
        if event["type"] == "error":
            if not message and event["error"].get("type") == "overloaded_error":  # a 529, sent after the headers
                raise Outage("Claude is overloaded")
            raise ValueError(event["error"])  # what went before it may be billed
        if event["type"] == "message":  # a server that does not stream
            message, blocks = event, dict(enumerate(event["content"]))
        elif event["type"] == "message_start":
            message = event["message"]
        elif event["type"] == "content_block_start":
            blocks[event["index"]] = event["content_block"]
        elif event["type"] == "content_block_delta":
            block = blocks[event["index"]]
            for name in event["delta"].keys() & {"text", "thinking", "signature", "partial_json"}:
                block[name] = block.get(name, "") + event["delta"][name]
            if block["type"] == "text":
                on_text(_text_of(blocks.values()))
        elif event["type"] == "message_delta":
            counts = {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
            message |= event["delta"] | {"usage": (message.get("usage") or {}) | counts}
    if not message.get("stop_reason"):
        raise ValueError("The stream ended before the reply did")
    for block in blocks.values():
        if arguments := block.pop("partial_json", None):
            try:
                block["input"] = json.loads(arguments)
            except (ValueError, RecursionError):  # cut off, or a local model's slip
                block["input"] = arguments
    return message | {"content": list(blocks.values())}


def _failure(endpoint: Endpoint, error: Any, status: int, headers: Any) -> Exception:
    fields = error if isinstance(error, dict) else {"message": error}
    details = fields["details"] if isinstance(fields.get("details"), dict) else {}
    about_account = ACCOUNT_CODE.search(str(fields.get("error_code") or details.get("error_code")))
    return http_failure(endpoint.provider, status, str(fields.get("message") or fields), headers, bool(about_account))


def _thinking(model: str, effort: Effort | None) -> dict[str, Any]:
    """Return the fields that set how much the model thinks. From version 5 on, each family does unless told not to."""
    found = re.search(r"claude-([a-z]+)-(\d+)", model)
    if not found or int(found[2]) < 5:
        return {}
    if effort is None and found[1] in LEAST_THINKING:
        return {"thinking": {"type": LEAST_THINKING[found[1]]}}
    return {"output_config": {"effort": effort or "low"}}


def _body(model: str, request: Request) -> dict[str, Any]:
    prompt = request.prompt
    messages = [_message(message) for message in prompt.history] or [{"role": "user", "content": []}]
    # The second mark is where the last request ended, which a large batch would put out of the cache's sight.
    for message in messages[-1:-4:-2] if prompt.history else ():
        message["content"][-1] |= CACHE
    messages[-1]["content"] += [*map(_attach, request.files), *map(_text, filter(None, [prompt.now]))]
    body: dict[str, Any] = {"model": model, "max_tokens": request.max_tokens} | _thinking(model, request.effort)
    if request.tools:
        body["tools"] = [{"name": t.name, "description": t.about, "input_schema": t.schema} for t in request.tools]
        # Of Anthropic's own models only Haiku accepts a forced call.
        forced = request.must_call and ("haiku" in model or "claude" not in model)
        body["tool_choice"] = {"type": "any" if forced else "auto"}
    if prompt.system:
        body["system"] = [_text(prompt.system) | (CACHE if prompt.history else {})]
    return body | {"messages": messages}


def _message(message: Message) -> dict[str, Any]:
    if not isinstance(message, ModelMessage):
        texts = [_text(text) | (CACHE if n == message.shared else {}) for n, text in enumerate(message.texts, 1)]
        return {"role": "user", "content": [*map(_result, message.results), *texts]}
    if message.original and message.original.blocks:
        return {"role": "assistant", "content": message.original.blocks}
    content = [_text(message.text)] if message.text else []
    for call in message.calls:
        args = call.args if isinstance(call.args, dict) else {}
        content.append({"type": "tool_use", "id": plain_name(call.id), "name": plain_name(call.tool), "input": args})
    return {"role": "assistant", "content": content}


def _result(result: Result) -> dict[str, Any]:
    content = [_text(result.text), _attach(result.file)] if result.file else result.text
    block = {"type": "tool_result", "tool_use_id": plain_name(result.call.id), "content": content}
    return block | {"is_error": True} if result.is_error else block


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _attach(file: File) -> dict[str, Any]:
    if not file.media_type.startswith(("image/", "application/pdf")):
        raise Refused(f"This model cannot be given {file.media_type}")
    source = {"type": "base64", "media_type": file.media_type, "data": base64.b64encode(file.data).decode()}
    return {"type": "image" if file.media_type.startswith("image/") else "document", "source": source}


def _read(message: Any) -> Reply:
    usage = None
    if counts := message.get("usage"):
        read, written = (int(counts.get(f"cache_{kind}_input_tokens") or 0) for kind in ("read", "creation"))
        searches = int((counts.get("server_tool_use") or {}).get("web_search_requests") or 0)
        tokens_in = int(counts["input_tokens"]) + read + written
        usage = Usage(tokens_in, int(counts["output_tokens"]), read, written, searches)
    blocks = message["content"]
    uses = [block for block in blocks if block["type"] == "tool_use"]
    calls = [Call(str(use.get("id") or new_call_id()), str(use["name"]), use["input"]) for use in uses]
    original = Original("", 0, blocks) if any(block["type"].endswith("thinking") for block in blocks) else None
    problem = PROBLEMS.get(message.get("stop_reason"))
    refused = message.get("stop_reason") == "refusal"
    if refused and (details := message.get("stop_details")):
        problem = f"{problem} ({details.get('category') or 'no category'}): {details.get('explanation') or ''}"
    too_long = message.get("stop_reason") == "model_context_window_exceeded"
    problem = problem and problem.strip(": ")
    found = [block["content"] for block in blocks if block["type"] == "web_search_tool_result"]
    sources = {page["url"]: page.get("title") or "" for pages in found if isinstance(pages, list) for page in pages}
    if found and not sources and isinstance(found[0], dict):
        problem = problem or f"The search failed ({found[0].get('error_code')})"
    text = _text_of(blocks, "" if found else "\n").strip()  # citations cut a sentence into blocks
    return Reply(usage, text, calls, problem, refused, too_long=too_long, original=original, sources=sources)


def _text_of(blocks: Iterable[dict[str, Any]], between: str = "\n") -> str:
    return between.join(block["text"] for block in blocks if block["type"] == "text")

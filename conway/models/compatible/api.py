"""Chat Completions, which nearly every server but OpenAI's own is best spoken to in."""

from collections.abc import Callable, Iterable
from typing import Any

from conway import registry
from conway.core.messages import File, Message, ModelMessage, Original
from conway.journal.ledger import Usage
from conway.models import prices
from conway.models.compatible import transport
from conway.models.compatible.transport import connect, transcribe
from conway.models.types import CUT_OFF, Endpoint, Reply, Request, plain_name, result_text
from conway.util import pdf

__all__ = ["body_of", "complete", "connect", "send", "transcribe"]

THINKING = ("reasoning", "reasoning_content", "reasoning_details")  # Ollama's, llama.cpp's and OpenRouter's
PROBLEMS = {"length": CUT_OFF, "content_filter": "The model refused", "error": "The model stopped early"}


def send(endpoint: Endpoint, model: str, request: Request) -> Reply:
    reply = complete(endpoint, body_of(model, request), request.on_text)
    if check := endpoint.provider.check_server:  # only now is the model loaded
        registry.load(check)(endpoint, model, prices.input_tokens(request, bytes_a_token=4))
    return reply


def complete(endpoint: Endpoint, body: dict[str, Any], on_text: Callable[[str], None] | None) -> Reply:
    with transport.post(endpoint, "chat/completions", body) as events:
        return _read(*_assemble(endpoint, events, on_text))


def body_of(model: str, request: Request) -> dict[str, Any]:
    prompt = request.prompt
    messages = [{"role": "system", "content": prompt.system}] if prompt.system else []
    for message in prompt.history[:-1]:
        messages += _messages(message)
    last = prompt.history[-1] if prompt.history else None
    messages += _messages(last, request.files, prompt.now)
    body: dict[str, Any] = {"model": model, "messages": messages, "max_tokens": request.max_tokens}
    if request.tools:
        functions = [{"name": t.name, "description": t.about, "parameters": t.schema} for t in request.tools]
        body["tools"] = [{"type": "function", "function": function} for function in functions]
        body["tool_choice"] = "required" if request.must_call else "auto"
        body["parallel_tool_calls"] = not request.must_call
    if request.on_text:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    return body


def _messages(message: Message | None, files: Iterable[File] = (), now: str = "") -> list[dict[str, Any]]:
    """Return the API's messages for one of the history.

    A tool's result can only be text, so its file follows in the user's message.
    """
    if isinstance(message, ModelMessage):
        return [_reply(message), *_messages(None, files, now)]
    results, texts = (message.results, message.texts) if message else ([], [])
    found: list[dict[str, Any]] = [
        {"role": "tool", "tool_call_id": plain_name(result.call.id), "content": result_text(result)}
        for result in results
    ]
    parts = [_attach(file) for file in (*(result.file for result in results), *files) if file]
    parts += [{"type": "text", "text": text} for text in (*texts, now) if text]
    if parts:
        is_text = all(part["type"] == "text" for part in parts)  # some servers take no list
        found.append({"role": "user", "content": "\n\n".join(part["text"] for part in parts) if is_text else parts})
    return found


def _reply(message: ModelMessage) -> dict[str, Any]:
    found: dict[str, Any] = {"role": "assistant", "content": message.text}
    if message.calls:
        found["tool_calls"] = [
            {
                "id": plain_name(call.id),
                "type": "function",
                "function": {"name": plain_name(call.tool), "arguments": transport.arguments_of(call)},
            }
            for call in message.calls
        ]
    if message.original and message.original.blocks:
        found |= message.original.blocks[0]
    return found


def _attach(file: File) -> dict[str, Any]:
    if file.media_type == "application/pdf":  # few servers read one, and some charge for it by the page
        text = pdf.text(file.data).encode(errors="replace")
        shown = text[: file.max_tokens].decode(errors="ignore")  # no more than was reserved for
        return {"type": "text", "text": shown + ("\n[The rest is left out.]" if len(text) > file.max_tokens else "")}
    return {"type": "image_url", "image_url": {"url": transport.data_url(file)}}


def _assemble(
    endpoint: Endpoint, events: Iterable[Any], on_text: Callable[[str], None] | None
) -> tuple[dict[str, Any], str | None, Any]:
    """Return the message, why it ended and its usage, from a stream or from a whole reply."""
    message: dict[str, Any] = {}
    finish = usage = None
    for event in events:
        if error := event.get("error"):
            raise ValueError(error) if message else transport.failure(endpoint, error)  # a part may be billed
        usage = event.get("usage") or usage
        for choice in (event.get("choices") or [])[:1]:
            finish = choice.get("finish_reason") or finish
            if delta := choice.get("delta"):
                _add(message, delta)
                if on_text and delta.get("content"):
                    on_text(message["content"])
            elif choice.get("message"):
                message, finish = choice["message"], finish or "stop"
    if not finish:
        raise ValueError("The stream ended before the reply did")
    return message, finish, usage


def _add(message: dict[str, Any], delta: dict[str, Any]) -> None:
    for name in ("content", "refusal", "reasoning", "reasoning_content"):
        if delta.get(name):
            message[name] = message.get(name, "") + delta[name]
    message.setdefault("annotations", []).extend(delta.get("annotations") or [])
    for piece in delta.get("reasoning_details") or []:
        details = message.setdefault("reasoning_details", [])
        last = details[-1] if details else {}
        if "data" in piece or any(piece.get(name) != last.get(name) for name in ("type", "index")):
            details.append(piece)
        else:
            joined = {name: (last.get(name) or "") + piece[name] for name in ("text", "summary") if piece.get(name)}
            last |= {name: value for name, value in piece.items() if value} | joined
    for piece in delta.get("tool_calls") or []:
        calls = message.setdefault("tool_calls", [])
        # Some servers give every call the same index, so a new id starts a new call too.
        same = [c for c in calls if c["index"] == piece.get("index") and piece.get("id") in (None, "", c["id"])]
        if not same:
            calls.append({"index": piece.get("index"), "id": piece.get("id"), "function": {}})
        function, more = (same or calls)[-1]["function"], piece.get("function") or {}
        function["name"] = function.get("name") or more.get("name")
        if arguments := more.get("arguments"):
            function["arguments"] = function["arguments"] + arguments if "arguments" in function else arguments


def _read(message: dict[str, Any], finish: str | None, counts: Any) -> Reply:
    usage = cost = None
    if counts and counts.get("prompt_tokens"):
        details = counts.get("prompt_tokens_details") or {}
        tokens_in = int(counts["prompt_tokens"])
        # Some servers count thinking only in the total.
        tokens_out = max(int(counts["completion_tokens"]), int(counts.get("total_tokens") or 0) - tokens_in)
        read, written = (int(details.get(name) or 0) for name in ("cached_tokens", "cache_write_tokens"))
        searches = int((counts.get("server_tool_use") or {}).get("web_search_requests") or 0)
        usage = Usage(tokens_in, tokens_out, read, written, searches)
        if isinstance(counts.get("cost"), int | float) and 0 <= counts["cost"] < 1e6:
            cost = counts["cost"]
            if counts.get("is_byok"):  # the owner's own account with the maker pays the rest
                cost += float((counts.get("cost_details") or {}).get("upstream_inference_cost") or 0)
    calls = [
        transport.read_call(call.get("id"), call["function"]["name"], call["function"].get("arguments"))
        for call in message.get("tool_calls") or []
    ]
    text = message.get("content") or ""
    if isinstance(text, list):
        text = "".join(part["text"] for part in text if part["type"] == "text")
    thinking = {name: message[name] for name in THINKING if message.get(name)}
    cited = [note["url_citation"] for note in message.get("annotations") or [] if "url_citation" in note]
    refusal = message.get("refusal")
    return Reply(
        usage,
        text.strip(),
        calls,
        f"The model refused: {refusal}" if refusal else PROBLEMS.get(finish or ""),
        refused=bool(refusal) or finish == "content_filter",
        original=Original("", 0, [thinking]) if thinking else None,
        sources={each["url"]: each.get("title") or "" for each in cited},
        cost=cost,
    )

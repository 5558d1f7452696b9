"""Gemini, through Google's SDK."""

import base64
import json
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import httpx2
from google import genai
from google.genai import errors, types

from conway.core.messages import Call, File, Message, Original, Result, UserMessage, new_call_id
from conway.errors import Refused
from conway.journal.ledger import Usage
from conway.models.types import Endpoint, Reply, Request, http_failure, network_failure

# What Gemini takes in place of a signature, for a call that another model made. On the wire it is this text.
NO_SIGNATURE = base64.urlsafe_b64decode("skip_thought_signature_validator")


@lru_cache(maxsize=8)
def connect(endpoint: Endpoint) -> genai.Client:
    options = types.HttpOptions(base_url=endpoint.url, timeout=int(endpoint.timeout * 1000))
    return genai.Client(api_key=endpoint.key or "none", vertexai=False, http_options=options)


def send(endpoint: Endpoint, model: str, request: Request) -> Reply:
    models, contents, config = connect(endpoint).models, _contents(request), _config(model, request)
    try:
        if not request.on_text:
            return _read(models.generate_content(model=model, contents=contents, config=config))
        chunks = models.generate_content_stream(model=model, contents=contents, config=config)
        return _read(_assemble(chunks, request.on_text))
    except errors.APIError as error:
        delay = re.search(r"retryDelay': '([\d.]+)s", str(error.details))  # where Gemini usually says it
        headers = {"retry-after": delay[1]} if delay else getattr(error.response, "headers", None)
        if error.code == 429 and request.search:  # searches have a quota of their own, which a free key lacks
            raise Refused(f"Gemini cannot search now, or not with this key: {error.message}") from None
        has_no_quota = error.code == 429 and bool(re.search(r"limit: 0\b", str(error.message)))
        raise http_failure(endpoint.provider, error.code, str(error.message), headers, has_no_quota) from None
    except (httpx2.HTTPError, ValueError, TypeError, AttributeError) as error:
        raise network_failure(endpoint.provider.title, error) from None


def _assemble(
    chunks: Iterable[types.GenerateContentResponse], on_text: Callable[[str], None]
) -> types.GenerateContentResponse:
    """Put a streamed reply together. The last chunk has the usage and the reason why it ended."""
    parts, last = list[types.Part](), None
    try:
        for last in chunks:
            if last.parts:
                parts += last.parts
                on_text(_text_of(parts))
    except errors.APIError as error:
        if last:  # what came before the error may be billed
            raise ValueError(error) from None
        raise
    if last is None or (last.candidates and not last.candidates[0].finish_reason):
        raise ValueError("The stream ended before the reply did")
    if last.candidates:
        last.candidates[0].content = types.Content(role="model", parts=parts)
    return last


def _contents(request: Request) -> list[Any]:
    contents = [_content(message) for message in request.prompt.history] or [types.Content(role="user", parts=[])]
    now = [types.Part(text=request.prompt.now)] if request.prompt.now else []
    contents[-1].parts = [*(contents[-1].parts or []), *map(_attach, request.files), *now]
    return contents


def _content(message: Message) -> types.Content:
    if isinstance(message, UserMessage):
        parts = [*map(_result, message.results), *(_attach(result.file) for result in message.results if result.file)]
        return types.Content(role="user", parts=[*parts, *(types.Part(text=text) for text in message.texts)])
    if message.original and message.original.blocks:
        return types.Content.model_validate_json(json.dumps({"role": "model", "parts": message.original.blocks}))
    parts = [types.Part(text=message.text)] if message.text else []
    for call in message.calls:
        function = types.FunctionCall(id=call.id, name=call.tool, args=call.args if isinstance(call.args, dict) else {})
        parts.append(types.Part(function_call=function, thought_signature=NO_SIGNATURE))
    return types.Content(role="model", parts=parts)


def _result(result: Result) -> types.Part:
    response = {"error" if result.is_error else "output": result.text}
    return types.Part(
        function_response=types.FunctionResponse(id=result.call.id, name=result.call.tool, response=response)
    )


def _attach(file: File) -> types.Part:
    return types.Part.from_bytes(data=file.data, mime_type=file.media_type)


def _text_of(parts: Iterable[types.Part]) -> str:
    return "".join(part.text for part in parts if part.text and not part.thought)


def _config(model: str, request: Request) -> types.GenerateContentConfig:
    config = types.GenerateContentConfig(
        system_instruction=request.prompt.system or None,
        max_output_tokens=request.max_tokens,
        automatic_continuation=False,
        automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
    )
    if not re.match(r"gemini-[12]\.", model):  # earlier models know no levels
        config.thinking_config = types.ThinkingConfig(
            thinking_level=types.ThinkingLevel((request.effort or "low").upper())
        )
    if request.search:
        config.tools = [types.Tool(google_search=types.GoogleSearch())]
    elif request.tools:
        functions = [
            types.FunctionDeclaration(name=tool.name, description=tool.about, parameters_json_schema=tool.schema)
            for tool in request.tools
        ]
        mode = types.FunctionCallingConfigMode("ANY" if request.must_call else "AUTO")
        config.tools = [types.Tool(function_declarations=functions)]
        config.tool_config = types.ToolConfig(function_calling_config=types.FunctionCallingConfig(mode=mode))
    return config


def _read(response: types.GenerateContentResponse) -> Reply:
    candidate = response.candidates[0] if response.candidates else None
    grounding = (candidate and candidate.grounding_metadata) or types.GroundingMetadata()
    usage = None
    if counts := response.usage_metadata:
        usage = Usage(
            (counts.prompt_token_count or 0) + (counts.tool_use_prompt_token_count or 0),
            (counts.candidates_token_count or 0) + (counts.thoughts_token_count or 0),
            counts.cached_content_token_count or 0,
            web_searches=len(grounding.web_search_queries or []),
        )
    if candidate is None:
        reason = response.prompt_feedback and response.prompt_feedback.block_reason
        return Reply(usage, problem=f"The model gave no candidate ({reason.value if reason else 'no reason given'})")
    parts = (candidate.content and candidate.content.parts) or []
    text = _text_of(parts).strip()
    sources = {c.web.uri: c.web.title or "" for c in grounding.grounding_chunks or [] if c.web and c.web.uri}
    if (finish := candidate.finish_reason) and finish != types.FinishReason.STOP:
        return Reply(usage, text, problem=f"The model stopped early ({finish.value})", sources=sources)
    functions = [part.function_call for part in parts if part.function_call]
    for function in functions:
        function.id = function.id or new_call_id()
    calls = [Call(function.id or "", function.name or "", function.args or {}) for function in functions]
    if not any(part.thought_signature for part in parts):
        return Reply(usage, text, calls, sources=sources)
    blocks = [part.model_dump(mode="json", exclude_none=True) for part in parts]
    return Reply(usage, text, calls, original=Original("", 0, blocks), sources=sources)

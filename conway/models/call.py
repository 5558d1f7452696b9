"""Make one model call: pick the provider, reserve the money, send, settle."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from conway.context import Runtime
from conway.core.messages import Message, ModelMessage, Original, Prompt
from conway.errors import ConwayError, Refused, Transient, Unanswered, Unavailable
from conway.journal import health, ledger
from conway.journal.ledger import Account, OverBudget, Usage
from conway.models import carry, prices
from conway.models.routes import Role, candidates, endpoint, resolve
from conway.models.types import AccountError, Outage, Reply, Request, TooLong
from conway.util.retry import backoff

WAIT_BEFORE_FALLBACK = 5.0
SIT_OUT = 60.0
LEAST_TOKENS = 4096  # of room for a reply, when a budget is nearly spent


def require(rt: Runtime, wanted: str | None = None) -> None:
    """Refuse early if a task could not make its first calls."""
    acting = candidates(rt, "act", wanted)[0]
    prices.cost(rt, acting, Usage(1, 1))
    if rt.settings.models.judge or resolve(rt, acting).provider.is_hosted:  # otherwise it judges itself
        prices.cost(rt, candidates(rt, "judge")[0], Usage(1, 1))


def warm_up(rt: Runtime) -> None:
    """Load the provider's client and the price list now, so that no task waits for it."""
    try:
        require(rt)
        provider = resolve(rt, candidates(rt, "act")[0]).provider
        provider.api.connect(endpoint(rt, provider))
    except ConwayError:
        return  # routines need no model


def call(
    rt: Runtime, account: Account, role: Role, request: Request, wanted: str | None = None, fallback: bool = True
) -> Reply:
    """Ask the first model that can answer.

    Raises Transient to ask for a wait (Unanswered if a try was charged), OverBudget, or ConwayError for a bad set-up.
    """
    prompt = request.prompt
    if account.pool != "sales":  # a buyer's text holds nothing of the owner's, and a mask would confirm a guess
        prompt = Prompt(rt.mask(prompt.system), [_masked(rt, each) for each in prompt.history], rt.mask(prompt.now))
    models = candidates(rt, role, wanted, account.task)[: None if fallback else 1]
    refusal, waits, faults = None, list[Unavailable](), list[ConwayError]()
    for model in models:
        try:
            reply = _attempt(rt, account, model, replace(request, prompt=prompt), models)
        except ConwayError as error:
            if model == models[0] and not isinstance(error, AccountError):
                raise  # such as a missing price, which the owner should hear of at once
            faults.append(error)
        except Unavailable as error:
            waits.append(error)
            failures = outage_of(rt, model)[1]["failures"] if isinstance(error, Outage) else account.waits + 1
            if failures == 1 and (error.retry_after or 0) <= WAIT_BEFORE_FALLBACK:
                break  # a moment's wait keeps the prompt cache
        else:
            if not reply.refused:
                return reply
            refusal = refusal or reply
    if refusal:
        return refusal
    if not waits:
        raise faults[0]
    soonest = min(waits, key=lambda error: error.retry_after or 0)
    charged = any(isinstance(error, Unanswered) for error in waits)
    raise (Unanswered if charged else Transient)(str(soonest), soonest.retry_after)


def _masked(rt: Runtime, message: Message) -> Message:
    if isinstance(message, ModelMessage):
        return message
    results = [replace(result, text=rt.mask(result.text)) for result in message.results]
    return replace(message, texts=[rt.mask(text) for text in message.texts], results=results)


def _attempt(rt: Runtime, account: Account, model: str, request: Request, models: list[str]) -> Reply:
    """Call one model, unless its provider is known to be away, and keep the provider's line on Health."""
    journal, name, has_fallback = rt.journal, resolve(rt, model).provider.name, model != models[-1]
    key, outage = outage_of(rt, model)
    if (wait := outage["until"] - time.time()) > 0:
        raise Outage(outage["error"], wait)
    try:
        reply = _paid(rt, account, model, request)
    except Outage as error:
        failures = outage["failures"] + 1  # calls that fail side by side read the same count, and so are one failure
        wait = max(backoff(failures, error.retry_after), SIT_OUT if failures > 1 and has_fallback else 0)
        journal.put(key, {"failures": failures, "until": time.time() + wait, "error": str(error)})
        health.record(journal, name, str(error), tell=None)  # the tasks that wait say so
        raise Outage(str(error), wait) from None
    except AccountError as error:
        problem = f"{error} The fallback takes over meanwhile." if has_fallback else str(error)
        health.record(journal, name, problem, tell=has_fallback or None)
        raise
    if outage["failures"]:
        journal.delete(key)
    if model == next(each for each in models if resolve(rt, each).provider.name == name):  # or a fault still stands
        health.record(journal, name, None)
    return reply


def outage_of(rt: Runtime, model: str) -> tuple[str, dict[str, Any]]:
    """Where the journal keeps the provider's latest failures, and those. It is not called before `until`."""
    key = f"outage:{resolve(rt, model).provider.name}"
    return key, rt.journal.get(key, {"failures": 0, "until": 0, "error": ""})


@contextmanager
def settling_failures(rt: Runtime, call_id: int) -> Iterator[None]:
    """Give a failed call's money back if it cannot have been billed, and otherwise keep all of it charged."""
    try:
        yield
    except (Transient, Refused, ConwayError) as error:
        ledger.settle(rt.journal, call_id, 0, Usage(), str(error))
        raise
    except Exception as error:
        ledger.lose(rt.journal, call_id, str(error))
        raise


def _paid(rt: Runtime, account: Account, model: str, request: Request) -> Reply:
    journal, route = rt.journal, resolve(rt, model)
    api = route.provider.api  # before the money is reserved, since loading it takes a while
    request, prefix = carry.prepare(model, request)
    if (margin := route.provider.price_margin) > 1:
        tokens_in, tokens_out = prices.per_million(rt, model)
        request = replace(request, max_price=(round(tokens_in * margin, 6), round(tokens_out * margin, 6)))
    call_id, request = _reserve(rt, account, model, request)
    try:
        with settling_failures(rt, call_id):
            rt.node.cover(account.task)
            reply = _tidy(api.send(endpoint(rt, route.provider), route.model, request), request)
    except Refused as error:
        return Reply(None, problem=str(error), rejected=True, too_long=isinstance(error, TooLong))
    tokens = 0
    if (usage := reply.usage) and usage.is_plausible:
        usd = reply.cost if reply.cost is not None and margin > 1 else prices.cost(rt, model, usage)
        ledger.settle(journal, call_id, usd, usage, reply.problem)
        tokens = usage.input_tokens + usage.output_tokens
    else:
        ledger.lose(journal, call_id, "The provider reported no usage")
    blocks = reply.original.blocks if reply.original else None
    if blocks and rt.secrets.found_in(json.dumps(blocks, ensure_ascii=False)):
        return replace(reply, original=None)  # the journal would mask it, and the provider reject it as altered
    return replace(reply, original=Original(prefix, tokens, blocks))


def _reserve(rt: Runtime, account: Account, model: str, request: Request) -> tuple[int, Request]:
    """Reserve the call's worst case. Where only a shorter reply fits the budget, return the request for that."""
    while True:
        most = prices.worst_case(rt, model, request)
        try:
            return ledger.reserve(rt.journal, rt.settings.budget, account, model, most, rt.today(), rt.runner), request
        except OverBudget:
            if not request.least_tokens or request.max_tokens // 2 < request.least_tokens:
                raise
            request = replace(request, max_tokens=request.max_tokens // 2)


def _tidy(reply: Reply, request: Request) -> Reply:
    offers = {offer.name: offer for offer in request.tools}
    calls = [replace(c, args=offers[c.tool].tidy(c.args)) if c.tool in offers else c for c in reply.calls]
    calls = carry.with_own_ids(calls, request.prompt.history)
    text = carry.without_thinking(reply.text)
    problem = reply.problem or (None if text or calls else "The model's reply was empty")
    return replace(reply, text=text, calls=calls, problem=problem, original=carry.with_ids_of(calls, reply.original))

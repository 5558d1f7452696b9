"""Make one model call: pick the provider, reserve the money, send, settle."""

import importlib
import time
from dataclasses import dataclass, replace
from typing import Any, Literal

from conway.agent.retry import backoff
from conway.agent.types import Prompt
from conway.errors import ConwayError, Refused, Transient
from conway.journal import ledger
from conway.journal.ledger import Account, Usage
from conway.models import prices
from conway.models.types import Endpoint, Lost, Reply, Request
from conway.runtime import Runtime

Role = Literal["act", "judge"]
WAIT_BEFORE_FALLBACK = 5.0
SIT_OUT = 60.0


@dataclass(frozen=True)
class Provider:
    name: str
    key: str
    url: str
    act: str
    judge: str


PROVIDERS = {
    "claude": Provider("claude", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "claude-sonnet-5-5", "claude-haiku-5-5"),
    "gemini": Provider(
        "gemini", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "gemini-3.8-flash", "gemini-3.5-flash-lite"
    ),
}


def provider_of(model: str) -> Provider:
    return PROVIDERS["gemini" if model.startswith("gemini") else "claude"]


def endpoint(rt: Runtime, provider: Provider) -> Endpoint | None:
    key, url = rt.secrets.get(provider.key), rt.secrets.get(provider.url)
    if key and not (key.isascii() and key.isprintable()):
        raise ConwayError(f"{provider.key} has a character that no key has. Paste it again.")
    if not key and url and not rt.settings.models.act.startswith(tuple(PROVIDERS)) and provider.name == "claude":
        key = "none"  # a local server needs no key, but the SDK wants one
    return Endpoint(key, url, rt.settings.models.timeout) if key else None


def judges_itself(rt: Runtime) -> bool:
    """Whether a local model is the judge only because the owner named none."""
    return not (rt.settings.models.judge or rt.settings.models.act.startswith(tuple(PROVIDERS)))


def candidates(rt: Runtime, role: Role, wanted: str | None = None) -> list[str]:
    """The models that have a key, best first. `wanted` is a model's name, or `claude` or `gemini`."""
    models = rt.settings.models
    usual = models.act
    if role == "judge" and not judges_itself(rt):
        usual = models.judge or provider_of(usual).judge
    if wanted in PROVIDERS:
        wanted = usual if provider_of(usual).name == wanted else getattr(PROVIDERS[wanted], role)
    first = wanted or usual
    others = [getattr(provider, role) for provider in PROVIDERS.values() if provider != provider_of(first)]
    found = [model for model in (first, *others) if endpoint(rt, provider_of(model))]
    if not found or (wanted and found[0] != wanted):
        names = provider_of(wanted).key if wanted else " or ".join(p.key for p in PROVIDERS.values())
        raise ConwayError(f"No model key: set {names} in the environment or in {rt.home.env}")
    return found


def require(rt: Runtime, wanted: str | None = None) -> None:
    """Refuse early if a task could not make its first calls."""
    for model in (candidates(rt, "act", wanted)[0], candidates(rt, "judge")[0]):
        prices.cost(rt.settings.models, model, Usage(1, 1))


def warm_up(rt: Runtime) -> None:
    """Load the SDK now, which takes a second, so that no task waits for it."""
    try:
        require(rt)
        provider = provider_of(candidates(rt, "act")[0])
        _adapter(provider).connect(endpoint(rt, provider))
    except ConwayError:
        return  # routines need no model


def call(
    rt: Runtime,
    account: Account,
    role: Role,
    request: Request,
    wanted: str | None = None,
    fallback: bool = True,
) -> Reply:
    """Raises Transient to ask for a wait (Lost if a try was charged), OverBudget, or ConwayError for a bad set-up."""
    prompt = request.prompt
    if account.pool != "sales":  # a buyer's text holds nothing of the owner's, and a mask would confirm a guess
        prompt = Prompt(prompt.system, [rt.mask(text) for text in prompt.history], rt.mask(prompt.now))
    models = candidates(rt, role, wanted)[: 2 if fallback else 1]
    waits, lost = [], False
    for model in models:
        key, outage = outage_of(rt, model)
        if outage["until"] <= time.time():
            try:
                reply = _paid(rt, account, model, replace(request, prompt=prompt))
            except Transient as error:
                failures, lost = outage["failures"] + 1, lost or isinstance(error, Lost)
                wait = backoff(failures, error.retry_after)
                if failures > 1 and model != models[-1]:
                    wait = max(wait, SIT_OUT)
                # Calls that fail side by side are one outage, since each read the same count before it started.
                outage = {"failures": failures, "until": time.time() + wait, "error": str(error)}
                rt.journal.put(key, outage)
            else:
                if outage["failures"]:
                    rt.journal.run("DELETE FROM state WHERE key = ?", key)
                return reply
        waits.append((outage["until"] - time.time(), outage["error"]))
        if outage["failures"] == 1 and waits[-1][0] <= WAIT_BEFORE_FALLBACK:
            break
    raise (Lost if lost else Transient)(min(waits)[1], min(waits)[0])


def outage_of(rt: Runtime, model: str) -> tuple[str, dict[str, Any]]:
    """Where the journal keeps the provider's latest failures, and those. It is not called before `until`."""
    key = f"outage:{provider_of(model).name}"
    return key, rt.journal.get(key, {"failures": 0, "until": 0, "error": ""})


def _paid(rt: Runtime, account: Account, model: str, request: Request) -> Reply:
    settings, journal, provider = rt.settings, rt.journal, provider_of(model)
    adapter = _adapter(provider)
    most = prices.worst_case(settings.models, model, request)
    call_id = ledger.reserve(journal, settings.budget, account, model, most, rt.today(), rt.runner)
    try:
        reply: Reply = adapter.send(endpoint(rt, provider), model, request)
    except Exception as error:
        if isinstance(error, Transient | Refused | ConwayError) and not isinstance(error, Lost):
            ledger.settle(journal, call_id, 0, Usage(), str(error))
        else:
            ledger.lose(journal, call_id, str(error))
        if isinstance(error, Refused):
            return Reply(None, problem=str(error))
        raise
    if not (reply.problem or reply.text or reply.tool):
        reply = replace(reply, problem="The model's reply was empty")
    if offer := next((offer for offer in request.tools if offer.name == reply.tool), None):
        reply = replace(reply, args=offer.tidy(reply.args))
    if reply.usage is None or not reply.usage.is_plausible:
        ledger.lose(journal, call_id, "The provider reported no usage")
    else:
        ledger.settle(journal, call_id, prices.cost(settings.models, model, reply.usage), reply.usage, reply.problem)
    return reply


def _adapter(provider: Provider) -> Any:
    return importlib.import_module(f"conway.models.{provider.name}")

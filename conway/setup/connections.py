"""The services that Conway is connected to, and how each is tried."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from conway import registry
from conway.context import Runtime
from conway.core.messages import Prompt
from conway.errors import ConwayError, Transient
from conway.interfaces import Connection
from conway.journal.ledger import Account, OverBudget
from conway.models import call as models
from conway.models import routes
from conway.models.types import CUT_OFF, Offer, Provider, Request

HOSTED_TIMEOUT = 30  # a local server may first have to load its model
GREET = Offer(
    "greet", "Greet someone.", {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
)
TRIAL = Request(Prompt("", now="Call the tool greet with the name Ada."), 1024, [GREET], must_call=True)


def in_use(provider: Provider, rt: Runtime) -> list[str]:
    """Return the provider's models that a task would call, as first choice or as fallback."""
    return [name for name in routes.in_use(rt) if routes.resolve(rt, name).provider.name == provider.name]


def try_models(rt: Runtime, names: list[str]) -> str:
    """Have each model make a tool call.

    Only a real call shows that there is credit, and that a local server passes tools on. It is journalled and
    budgeted like any other.
    """
    try:
        for name in names:
            timeout = HOSTED_TIMEOUT if routes.is_hosted(rt, name) else rt.settings.models.timeout
            with models_set_to(rt, timeout=timeout):
                _try_model(rt, name)
    except OverBudget as error:
        raise Transient(str(error)) from None
    return ", ".join(names)


@contextmanager
def models_set_to(rt: Runtime, **changes: object) -> Iterator[None]:
    """Change settings of `[models]` for the block, and store nothing."""
    config, changed = rt.config, rt.settings.models.model_copy(update=changes)
    rt.config = replace(config, settings=config.settings.model_copy(update={"models": changed}))
    try:
        yield
    finally:
        rt.config = config


def _try_model(rt: Runtime, name: str) -> None:
    reply = models.call(rt, Account("check"), "act", TRIAL, name, fallback=False)
    route = routes.resolve(rt, name)
    if reply.usage is None and reply.problem:
        raise ConwayError(reply.problem)
    if not (reply.calls or route.provider.is_hosted):
        if reply.problem == CUT_OFF:
            raise Transient(f"{name} had called no tool after {TRIAL.max_tokens:,} tokens")
        raise ConwayError(
            f"{name} answered without calling the tool, so it could do no work. It takes a model that can call tools, "
            "and a server that passes them on."
        )
    if route.provider.check_server:
        check = registry.load(route.provider.check_server)
        check(routes.endpoint(rt, route.provider), route.model, rt.settings.models.context_tokens)


def _of_provider(provider: Provider) -> Connection:
    def names(rt: Runtime) -> list[str]:
        return in_use(provider, rt) or [provider.judge]

    return Connection(
        provider.title,
        (provider.key,) if provider.is_hosted else (),
        provider.where,
        accepts=lambda rt: try_models(rt, names(rt)[-1:]),
        check=lambda rt: try_models(rt, names(rt)),
        has_settings=partial(in_use, provider),
        section="models",
        variables=provider.variables,
    )


def of_models(rt: Runtime) -> list[Connection]:
    """Return a connection for each provider, the owner's own included."""
    return [_of_provider(provider) for provider in routes.providers(rt)]


def has_model(rt: Runtime) -> bool:
    return bool(routes.in_use(rt))


MODELS = [_of_provider(provider) for provider in registry.providers()]
SERVICES = [integration.connection for integration in registry.integrations()]

"""The part of `conway init` that is about models: which providers to offer, and finding a local server."""

import os
from functools import partial

from conway.context import Runtime
from conway.interfaces import Connection, Terminal
from conway.models import routes
from conway.models.types import Provider
from conway.settings.edit import set_variable
from conway.setup import connections, dialogue, trial
from conway.setup.findings import Finding, attempt

LOCAL_CONTEXT = 24_000  # leaves room for a reply in a context of 32,768 tokens


def set_up(rt: Runtime, owner: Terminal | None, connection: Connection, asked_for: bool) -> Finding | None:
    """Set up one provider. Once a model works, only those that the owner shows an interest in are offered."""
    provider = next(each for each in routes.providers(rt) if each.title == connection.name)
    is_wanted = asked_for or not connections.has_model(rt)
    if provider.is_hosted:
        if not (is_wanted or connection.is_set_up(rt) or provider.name in routes.EACH_OTHERS_FALLBACK):
            return None
        found = dialogue.set_up(rt, owner, connection, asked_for)
        if owner and asked_for and found and found.state == "ok" and not connections.in_use(provider, rt):
            _offer_to_act(rt, owner, provider.act)
        return found
    if connection.is_set_up(rt) and not (owner and asked_for):
        return attempt(connection.name, partial(_keep, rt, connection), f"It takes {provider.where}.")
    if asked_for or (is_wanted and provider.is_free and (owner or provider.url)):
        return _find(rt, owner, provider, asked_for)
    return None


def _offer_to_act(rt: Runtime, owner: Terminal, model: str) -> None:
    if owner.confirm(f"Let {model} do the work, in place of {routes.actor(rt)}?", False):
        trial.store(rt, {"models.act": model})


def _keep(rt: Runtime, connection: Connection) -> str:
    """Check a server that is in use, and store what only this shell knows of it."""
    detail = connection.check(rt)
    _store_variables(rt, connection.variables)
    trial.store(rt, trial.from_environment(rt, "models"))
    return detail


def _store_variables(rt: Runtime, names: tuple[str, ...]) -> None:
    for name in names:
        if value := os.environ.get(name, "").strip():
            set_variable(rt.home, name, value)


def _find(rt: Runtime, owner: Terminal | None, provider: Provider, asked_for: bool) -> Finding | None:
    """Ask a server for its models, and let the one that the owner picks do the work if it can call a tool."""
    from conway.models.compatible.transport import list_models

    endpoint = routes.endpoint(rt, provider)
    served = list_models(endpoint) if endpoint else []
    names = [name for name in served if "embed" not in name and not routes.Route(provider, name).is_cloud]
    if not (endpoint and names):
        fix = f"It takes {provider.where}. For another address, set providers.{provider.name}.url."
        where = f" at {endpoint.url}" if endpoint else ""
        return Finding(provider.title, "fail", rt.mask(f"No model is served{where}"), fix) if asked_for else None
    name = names[0]
    if owner:
        owner.tell(rt.mask(f"{provider.title} at {endpoint.url} has: {', '.join(names[:30])}"))
        if not (asked_for or owner.confirm("Let one of them do the work?", True)):
            return None
        name = owner.ask("Which one", name)
    return attempt(provider.title, partial(_adopt, rt, provider, f"{provider.name}/{name}"), "Nothing was stored.")


def _adopt(rt: Runtime, provider: Provider, model: str) -> str:
    is_unset = "context_tokens" not in rt.settings.models.model_fields_set
    context = {"context_tokens": LOCAL_CONTEXT} if provider.is_free and is_unset else {}
    rt.journal.delete(f"outage:{provider.name}")
    with connections.models_set_to(rt, **context):
        connections.try_models(rt, [model])
    _store_variables(rt, provider.variables)
    trial.store(rt, {f"models.{name}": value for name, value in {"act": model, **context}.items()})
    return model

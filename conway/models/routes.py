"""Which provider a model's name means, and which models and providers a task may be sent to."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal
from urllib.parse import urlsplit

from conway import registry
from conway.context import Runtime, once_per_settings
from conway.core.types import Task
from conway.errors import ConwayError
from conway.models.types import Endpoint, Provider

Role = Literal["act", "judge"]
PROTOCOLS = {"openai": "compatible", "anthropic": "claude", "gemini": "gemini"}  # by a section's `kind`
EACH_OTHERS_FALLBACK = ("claude", "gemini")


@dataclass(frozen=True)
class Route:
    provider: Provider
    model: str  # as the provider calls it

    @property
    def is_cloud(self) -> bool:
        """Whether a local server only passes this model's requests on."""
        return bool(self.provider.cloud_names and re.search(self.provider.cloud_names, self.model))

    @property
    def is_free(self) -> bool:
        return self.provider.is_free and not self.is_cloud


@once_per_settings
def providers(rt: Runtime) -> list[Provider]:
    """Return the known providers and the owner's own, each with the address that the owner gave it."""
    found = {each.name: replace(each, url=rt.secrets.get(each.url_variable)) for each in registry.providers()}
    for name, section in rt.settings.providers.items():
        provider = _named(list(found.values()), name) or _owners_own(name)
        protocol = provider.protocol
        if section.kind and (section.kind != "openai" or protocol in ("claude", "gemini")):
            protocol = PROTOCOLS[section.kind]
        found[provider.name] = replace(provider, protocol=protocol, url=section.url or provider.url, has_section=True)
    return [_billed_by_address(each) if each.url else each for each in found.values()]


def _owners_own(name: str) -> Provider:
    """It may be a gateway to any service, so its calls reserve for a cache write."""
    variable = re.sub(r"[^A-Z0-9]", "_", name.upper())
    return Provider(name, "compatible", f"{variable}_API_KEY", "", "the server's key", bills_cache_writes=True)


def _billed_by_address(provider: Provider) -> Provider:
    """Give a provider the prices of the service at its address, whatever the owner has named it."""
    for service in registry.providers():
        at_domain = rf"(?i)https?://([^/]*[.@])?{re.escape(service.domain)}([:/]|$)"
        if service.domain and re.match(at_domain, provider.url or ""):
            return replace(
                provider,
                protocol=service.protocol if provider.protocol in ("compatible", "openai") else provider.protocol,
                price_list=service.price_list,
                price_margin=service.price_margin,
                bills_cache_writes=service.bills_cache_writes,
                is_free=False,
            )
    return provider


def _named(known: list[Provider], name: str) -> Provider | None:
    return next((each for each in known if name.lower() in (each.name, *each.aliases)), None)


@once_per_settings
def resolve(rt: Runtime, name: str) -> Route:
    """Return where a model is. A name that no provider claims goes whole to the server at ANTHROPIC_BASE_URL.

    So does a priced one such as `openai/gpt-oss-20b`, which may be that server's own name for a local model, until
    the provider that it seems to name has a section, or an address that older settings cannot have held.
    """
    known = providers(rt)
    default = next(each for each in known if each.serves_local)
    prefix, _, model = name.partition("/")
    if not (model and (provider := _named(known, prefix))):
        provider = next((each for each in known if each.bare_names and re.match(each.bare_names, name)), None)
        model = name
        if provider and provider.name in EACH_OTHERS_FALLBACK:
            return Route(provider, model)
    may_be_local = default.url and name in rt.settings.models.prices
    is_redirected = provider and provider.url and provider.name not in EACH_OTHERS_FALLBACK
    if provider and (provider.has_section or is_redirected or not may_be_local):
        return Route(provider, model)
    return Route(replace(default, act="", judge="", max_searches=0), name)


def is_hosted(rt: Runtime, name: str) -> bool:
    return resolve(rt, name).provider.is_hosted


@once_per_settings
def endpoint(rt: Runtime, provider: Provider) -> Endpoint | None:
    """Return how to reach a provider, or None if it lacks its key or its address."""
    key, url = rt.secrets.get(provider.key), provider.url or provider.default_url
    if key and not (key.isascii() and key.isprintable()):
        raise ConwayError(f"{provider.key} has a character that no key has. Paste it again.")
    if url and not re.fullmatch(r"https?://(\[[0-9a-fA-F:.]+\]|[^\s/?#\[\]]*?[\w.-])(:\d{1,5})?(/\S*)?", url):
        raise ConwayError(f"The address of {provider.title} is not a URL that starts with http:// or https://")
    if provider.default_url and provider.protocol == "compatible" and url and not urlsplit(url).path.strip("/"):
        url = f"{url.rstrip('/')}/v1"
    models = rt.settings.models
    is_local_server = provider.serves_local and url and not is_hosted(rt, models.act)
    if not (key or is_local_server) if provider.is_hosted else not url:
        return None
    return Endpoint(provider, key, url, models.timeout, rt.secrets.get(provider.workspace))


def actor(rt: Runtime, task: Task | None = None) -> str:
    """Return the model that is meant to do the work. If the owner named none, the first key decides."""
    usual = _usual_actor(rt)
    return _spelt_out(rt, task.spec.model, "act", usual) if task and task.spec.model else usual


@once_per_settings
def _usual_actor(rt: Runtime) -> str:
    models = rt.settings.models
    if "act" in models.model_fields_set:
        return models.act
    return next((each.act for each in providers(rt) if each.is_hosted and rt.secrets.get(each.key)), models.act)


def _spelt_out(rt: Runtime, name: str, role: Role, usual: str) -> str:
    """Turn a provider's name into that of one of its models."""
    if not (provider := _named(providers(rt), name)) or name in rt.settings.models.prices:
        return name
    if resolve(rt, usual).provider == provider:
        return usual
    listed = [each for each in rt.settings.models.fallback or [] if each.startswith(f"{provider.name}/")]
    return str(next(iter(listed), None) or getattr(provider, role) or name)


def judges_itself(rt: Runtime, task: Task | None = None) -> bool:
    """Return whether a local model is the judge only because the owner named none."""
    return _judges_itself(rt, actor(rt, task))


def _judges_itself(rt: Runtime, acting: str) -> bool:
    return not (rt.settings.models.judge or (is_hosted(rt, actor(rt)) and is_hosted(rt, acting)))


def candidates(rt: Runtime, role: Role, wanted: str | None = None, task: Task | None = None) -> list[str]:
    """Return the models that can be called, best first. `wanted` is a model's name, or a provider's."""
    return _candidates(rt, role, wanted, actor(rt, task))


@once_per_settings
def _candidates(rt: Runtime, role: Role, wanted: str | None, acting: str) -> list[str]:
    models, usual = rt.settings.models, actor(rt)
    first = usual
    if role == "judge":
        local = usual if is_hosted(rt, acting) else acting
        first = local if _judges_itself(rt, acting) else models.judge or resolve(rt, usual).provider.judge
    if wanted:
        first = _spelt_out(rt, wanted, role, first)
    names = dict.fromkeys([first, *_fallbacks(rt, role, first, acting)])
    found = [name for name in names if endpoint(rt, resolve(rt, name).provider)]
    if not found or (found[0] != first and (wanted or not is_hosted(rt, first))):
        raise ConwayError(_what_is_missing(rt, first, is_named=bool(wanted)))
    return found


def _fallbacks(rt: Runtime, role: Role, first: str, acting: str) -> list[str]:
    listed, usual = rt.settings.models.fallback, actor(rt)
    if listed is None:
        in_play = [resolve(rt, name).provider for name in (first, acting, usual)]
        if not all(each.is_hosted for each in in_play) or in_play[0].name not in EACH_OTHERS_FALLBACK:
            return []
        others = [each for each in providers(rt) if each.name in EACH_OTHERS_FALLBACK and each != in_play[0]]
        return [getattr(each, role) for each in others]
    names = [_spelt_out(rt, name, role, first) for name in listed]
    if is_hosted(rt, usual) and not is_hosted(rt, acting):  # the list was not written for this task's local model
        return [name for name in names if not _is_remote(resolve(rt, name))]
    return names


def _is_remote(route: Route) -> bool:
    provider = route.provider
    return not route.is_free and (provider.is_hosted or provider.has_section or not provider.serves_local)


def _what_is_missing(rt: Runtime, name: str, is_named: bool) -> str:
    provider = resolve(rt, name).provider
    if provider.is_hosted:
        is_open = not is_named and "act" not in rt.settings.models.model_fields_set
        keys = [each.key for each in providers(rt) if each.is_hosted] if is_open else [provider.key]
        return f"No model key: run `conway init`, or set {' or '.join(keys)} in the environment or in {rt.home.env}"
    if not provider.serves_local:
        return f"The provider {provider.title} has no address: set providers.{provider.title}.url"
    return (
        f'No provider is known for the model "{name}". Write it as PROVIDER/MODEL, with one of '
        f"{', '.join(each.name for each in providers(rt))} or the name of a [providers.NAME] section."
    )


def in_use(rt: Runtime, task: Task | None = None) -> list[str]:
    """Return the models that a task would call, as first choice or as fallback."""
    found = list[str]()
    with suppress(ConwayError):
        found += candidates(rt, "act", task.spec.model if task else None, task)
        found += candidates(rt, "judge", task=task)
    return list(dict.fromkeys(found))


def usable(rt: Runtime, task: Task | None = None) -> list[Provider]:
    """Return the providers that may be given a task's words, those in use first.

    Beside a hosted model that is any with a key. Beside a local one it is only those that the owner listed.
    """
    found = [resolve(rt, name).provider for name in in_use(rt, task)]
    if is_hosted(rt, actor(rt)) and is_hosted(rt, actor(rt, task)):
        found += [each for each in providers(rt) if each.is_hosted and rt.secrets.get(each.key)]
    elif (local := resolve(rt, actor(rt, task)).provider).serves_local:
        found = [local if each.serves_local else each for each in found]  # they share one address
    return list(dict.fromkeys(found))


def is_given_up(rt: Runtime, provider: Provider) -> bool:
    """Return whether the owner has taken a provider out of use, so that its last fault no longer matters."""
    has_key = provider.is_hosted and rt.secrets.get(provider.key)
    return not has_key and all(each.name != provider.name for each in usable(rt))

"""What is asked of a model and what comes back, whichever provider serves it."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from conway import registry
from conway.core.messages import Call, File, Original, Prompt, Result
from conway.errors import ConwayError, Refused, Transient, Unanswered, Unavailable
from conway.journal.ledger import Usage
from conway.settings.core import Effort
from conway.util import retry
from conway.util.text import one_line

# These come with status 400 and no code, like a fault of the request, but only the owner can put them right.
ACCOUNT_TROUBLE = ("credit balance", "usage limits", "location is not supported", "enable billing")
CUT_OFF = "The reply was cut off at the token limit; do less in one step"
TOO_LONG = re.compile(r"too long|exceeds? the .{0,20}(context|maximum number of tokens)|context (size|length|window)")


@dataclass(frozen=True)
class Provider:
    """A service that runs models. Its folder has this in `provider.py`."""

    title: str
    protocol: str  # the folder whose `api.py` has `connect` and `send` for it
    key: str  # this and the next are names of variables
    url_variable: str
    where: str  # to get a key
    default_url: str | None = None  # if its SDK does not know it
    domain: str = ""  # of its paid service, by which a section that points there is known
    aliases: tuple[str, ...] = ()
    bare_names: str = ""  # a pattern for the names of its models that need no prefix
    act: str = ""  # this and the next two are its default models, which only a hosted provider has
    judge: str = ""
    transcriber: str = ""
    price_list: str = ""  # its id in genai-prices
    price_margin: float = 1  # how far above the list it may charge
    is_free: bool = False  # unless the owner gives a price
    cloud_names: str = ""  # a pattern for the models that a free server passes on to its maker, who charges for them
    bills_cache_writes: bool = False
    max_searches: int = 0  # in one call; 0 if it cannot search
    workspace: str = ""  # a variable, for a key that can reach several
    serves_local: bool = False  # a model that no provider knows is sent to its URL
    check_server: str = ""  # a function that raises if the server would cut a prompt of some length
    # The rest is the owner's, and `routes.providers` fills it in.
    url: str | None = field(default=None, repr=False)
    has_section: bool = False

    @property
    def name(self) -> str:
        return self.title.lower()

    @property
    def is_hosted(self) -> bool:
        """Whether it is a known public service. Any other server is treated as the owner's own."""
        return bool(self.act)

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.key, self.url_variable, self.workspace)))

    @property
    def api(self) -> Any:
        return registry.load(f"conway.models.{self.protocol}.api")


@dataclass(frozen=True)
class Offer:
    name: str
    about: str
    schema: dict[str, Any]

    def tidy(self, args: Any) -> Any:
        """Repair a call's arguments.

        Models send null for an argument that they leave out, and sometimes a list or an object as JSON text.
        """
        if not isinstance(args, dict):
            return args
        given = {name: value for name, value in args.items() if value is not None}
        for name, value in given.items():
            kind = self.schema.get("properties", {}).get(name, {}).get("type")
            if isinstance(value, str) and kind in ("array", "object"):
                with suppress(ValueError, RecursionError):
                    given[name] = json.loads(value)
        return given


@dataclass(frozen=True)
class Request:
    prompt: Prompt
    max_tokens: int
    tools: list[Offer] = field(default_factory=list)
    must_call: bool = False
    files: list[File] = field(default_factory=list)
    search: bool = False
    effort: Effort | None = None  # how hard to think; None is as little as the model allows
    on_text: Callable[[str], None] | None = None  # if set, the reply is streamed, and this gets its text so far
    least_tokens: int | None = None  # how far `max_tokens` may be lowered to fit a budget
    max_price: tuple[float, float] | None = None  # that was reserved for: dollars per million tokens, in and out


@dataclass(frozen=True)
class Reply:
    usage: Usage | None  # None: the provider did not say
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    problem: str | None = None  # a refusal, a truncation or an empty reply
    refused: bool = False  # by the model
    rejected: bool = False  # by the provider, for a fault in the request
    too_long: bool = False
    original: Original | None = None
    sources: dict[str, str] = field(default_factory=dict)  # of a search: titles by URL
    cost: float | None = None  # in dollars, if the provider says

    @property
    def with_sources(self) -> str:
        lines = [f"Source: {one_line(title, 200)} {url}" for url, title in self.sources.items()]
        return "\n".join([self.text, *lines]).strip()


@dataclass(frozen=True)
class Endpoint:
    provider: Provider
    key: str | None = field(repr=False)
    url: str | None
    timeout: float
    workspace: str | None = None


class Outage(Transient):
    """The provider is away or busy for every request, and not for this one alone."""


class TooLong(Refused):
    """The prompt does not fit in the model's context."""


class AccountError(ConwayError):
    """The provider will not serve this key until the owner acts."""


def plain_name(name: str) -> str:
    """Return an id or a tool's name as the APIs allow it, whichever model made it up."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64] or "_"


def result_text(result: Result) -> str:
    """Return a result for an API that has no flag for a failure."""
    return f"Error: {result.text}" if result.is_error else result.text


def http_failure(source: Provider, status: int, detail: str, headers: Any, about_account: bool = False) -> Exception:
    """Return the error for a status. `about_account` says that the reply's own code blames the account."""
    provider, variable = source.title, source.key
    text = f"{provider} answered {status}: {one_line(detail, 300)}"
    if status in (401, 403) or (status == 400 and "API key" in detail):
        return AccountError(f"{provider} rejected {variable} ({status}): {one_line(detail, 300)}")
    if about_account or status in (402, 404) or any(words in detail for words in ACCOUNT_TROUBLE):
        return AccountError(text)
    if retry.is_transient(status):
        return (Outage if status in (429, 503, 529) else Transient)(text, retry.retry_after(headers or {}))
    kind = TooLong if status == 413 or TOO_LONG.search(detail) else Refused
    return kind(f"{provider} refused the request ({status}): {one_line(detail, 300)}")


def network_failure(provider: str, error: BaseException) -> Unavailable:
    import httpx2

    never_sent = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout | httpx2.ProxyError)
    return (Outage if never_sent else Unanswered)(f"{provider} gave no usable reply: {type(error).__name__}: {error}")

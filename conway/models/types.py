"""What is asked of a model and what comes back, whichever provider serves it."""

from dataclasses import dataclass, field
from typing import Any

from conway.agent import retry
from conway.agent.text import one_line
from conway.agent.types import Prompt
from conway.errors import ConwayError, Refused, Transient
from conway.journal.ledger import Usage


@dataclass(frozen=True)
class Offer:
    name: str
    about: str
    schema: dict[str, Any]


@dataclass(frozen=True)
class File:
    media_type: str
    data: bytes
    max_tokens: int


@dataclass(frozen=True)
class Request:
    prompt: Prompt
    max_tokens: int
    tools: list[Offer] = field(default_factory=list)
    must_call: bool = False
    files: list[File] = field(default_factory=list)
    search: bool = False


@dataclass(frozen=True)
class Reply:
    usage: Usage | None  # None: the provider did not say
    text: str = ""
    tool: str | None = None
    args: Any = None
    problem: str | None = None  # a refusal, a truncation or an empty reply


@dataclass(frozen=True)
class Endpoint:
    key: str = field(repr=False)
    url: str | None
    timeout: float


class Lost(Transient):
    """The request may have been served and billed, but its reply did not arrive whole."""


def http_failure(provider: str, variable: str, status: int, detail: str, headers: Any) -> Exception:
    detail = one_line(detail, 300)
    if retry.is_transient(status):
        return Transient(f"{provider} answered {status}: {detail}", retry.retry_after(headers or {}))
    if status in (401, 403) or "API key" in detail:
        return ConwayError(f"{provider} rejected {variable} ({status}): {detail}")
    if status in (402, 404) or "credit balance" in detail:
        return ConwayError(f"{provider} answered {status}: {detail}")
    return Refused(f"{provider} refused the request ({status}): {detail}")


def network_failure(provider: str, error: BaseException) -> Transient:
    import httpx2

    never_sent = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout)
    return (Transient if never_sent else Lost)(f"{provider} gave no usable reply: {type(error).__name__}: {error}")

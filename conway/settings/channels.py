"""The settings of Telegram, Gmail and Slack."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from conway.settings.strict import Duration, Strict


def _url(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", text):
        raise ValueError("give a URL that starts with https://")
    return text.rstrip("/")


def slack_name(text: str) -> str:
    """A channel as `#name`, however it was typed. An id, such as C024BE91L, stays as it is."""
    text = text.strip()
    if re.fullmatch(r"[CGDUW](?=.*\d)[A-Z0-9]{8,20}", text):
        return text
    if not re.fullmatch(r"#?[\w.-]{1,80}", text):
        raise ValueError("give a channel such as #research, or a channel's id")
    return "#" + text.removeprefix("#").lower()


def _webhook_variable(name: str) -> str:
    if not re.fullmatch(r"\w*WEBHOOK_URL", name):  # by that ending its value is masked, wherever it is set
        raise ValueError("give the name of a secret that ends in WEBHOOK_URL, such as SLACK_RESEARCH_WEBHOOK_URL")
    return name


def _address(text: str) -> str:
    if not re.fullmatch(r"[^\s@<>,*]+@[^\s@<>,*]+", text := text.strip().lower()):
        raise ValueError("give one plain address, such as you@example.com")
    return text


def _one_or_many(value: object) -> object:
    return [value] if isinstance(value, str | int) else value


Url = Annotated[str, AfterValidator(_url)]
SlackName = Annotated[str, AfterValidator(slack_name)]
Address = Annotated[str, AfterValidator(_address)]
UserId = Annotated[int, Field(gt=0, lt=2**63)]


class Telegram(Strict):
    owners: Annotated[list[UserId], BeforeValidator(_one_or_many)] = Field(default_factory=list)
    url: Url = "https://api.telegram.org"
    timeout: Duration = 30
    saved_tag: str = Field("#conway", pattern=r"^#\w+$")
    saved_every: Duration = 30


class Gmail(Strict):
    address: Address | None = None
    label: str = Field("conway", pattern=r"^[^\x00-\x1f]+$")
    senders: Annotated[list[Address], BeforeValidator(_one_or_many)] = Field(default_factory=list)
    every: Duration = 60
    host: str = "imap.gmail.com"
    port: int = Field(993, ge=1, le=65535)
    authserv_id: str = "mx.google.com"
    timeout: Duration = 30


class Slack(Strict):
    channel: SlackName | None = None
    webhooks: dict[SlackName, Annotated[str, AfterValidator(_webhook_variable)]] = Field(default_factory=dict)
    url: Url = "https://slack.com/api"
    timeout: Duration = 30

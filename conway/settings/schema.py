"""Everything that `conway.toml` may hold."""

import re
from typing import TYPE_CHECKING, Any, TypeVar
from zoneinfo import ZoneInfo, available_timezones

from pydantic import Field, create_model, field_validator, model_validator

from conway import registry
from conway.mcp.settings import Mcp
from conway.memory.settings import Memory
from conway.paid.settings import Paid
from conway.projects.settings import Project
from conway.replication.settings import Failover
from conway.schedule.settings import Heartbeat
from conway.settings.core import Budget, Command, Http, Models, Sandbox, Secret, Server
from conway.settings.strict import Duration, Strict
from conway.settings.web import Flower, Web
from conway.settings.worker import Worker

S = TypeVar("S", bound=Strict)


def _section() -> Any:
    """A section that is left out is read as an empty one. Its class as the default would build a second validator."""
    return Field(default_factory=dict, validate_default=True)


if TYPE_CHECKING:
    IntegrationSections = Strict
else:
    _fields = {name: (kind, _section()) for name, kind in registry.settings_sections().items()}
    IntegrationSections = create_model("IntegrationSections", __base__=Strict, **_fields)


class Settings(IntegrationSections):
    timezone: str | None = None
    concurrency: int = Field(4, ge=1, le=1000)
    channel: str | None = None
    broker_url: str | None = None
    min_free_mb: int = Field(200, ge=0)
    stop_after: Duration = 30
    stalled_after: Duration = 60
    models: Models = _section()
    providers: dict[str, Server] = Field(default_factory=dict)
    budget: Budget = _section()
    http: Http = _section()
    sandbox: Sandbox = _section()
    heartbeat: Heartbeat = _section()
    web: Web = _section()
    flower: Flower = _section()
    paid: Paid = _section()
    failover: Failover = _section()
    memory: Memory = _section()
    mcp: Mcp = _section()
    worker: Worker = _section()
    projects: dict[str, Project] = Field(default_factory=dict)
    commands: dict[str, Command] = Field(default_factory=dict)
    secrets: dict[str, Secret] = Field(default_factory=dict)

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        return name and find_zone(name).key

    @field_validator("channel")
    @classmethod
    def _known_channel(cls, name: str | None) -> str | None:
        if name and name not in (known := [*registry.choosable_channels(), "terminal"]):
            raise ValueError(f"give one of {', '.join(known)}")
        return name

    def of(self, section: type[S]) -> S:
        """Return an integration's section."""
        found: S = getattr(self, section.__name__.lower())
        return found

    @model_validator(mode="after")
    def _own_ports(self) -> "Settings":
        """A tunnel to the public port must never reach the dashboard or Flower."""
        if len({self.web.port, self.flower.port, self.paid.port}) < 3:
            raise ValueError("web.port, flower.port and paid.port must all differ")
        return self

    @property
    def zone(self) -> ZoneInfo:
        if self.timezone:
            return ZoneInfo(self.timezone)
        from tzlocal import get_localzone

        return get_localzone()


def find_zone(name: str) -> ZoneInfo:
    """Find a zone however its name is capitalised. A Mac's disk would accept a spelling that Linux then refuses."""
    key = name.strip().replace(" ", "_")
    if not re.fullmatch(r"UTC|[A-Z][a-z]+/[A-Z][a-z]+(_[A-Z][a-z]{2,})*", key):  # listing all zones is slow
        key = {known.lower(): known for known in available_timezones()}.get(key.lower(), key)
    try:
        return ZoneInfo(key)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"unknown time zone '{name}'; use a name such as Europe/Berlin") from None

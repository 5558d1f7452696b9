"""What Linear says of an issue, as far as Conway reads it."""

from datetime import date
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter
from pydantic.alias_generators import to_camel

CLOSED = ("completed", "canceled", "duplicate")
_TIME = TypeAdapter(AwareDatetime, config=ConfigDict(defer_build=True))

Time = Annotated[float, BeforeValidator(lambda text: _TIME.validate_python(text).timestamp())]
Fate = Literal["open", "completed", "cancelled"]


class Record(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True, defer_build=True)


class Ref(Record):
    id: str


class State(Record):
    type: str
    id: str = ""
    position: float = 0


class Standing(Ref):
    updated_at: Time
    state: State
    archived_at: str | None = None
    trashed: bool | None = None
    identifier: str = ""

    @property
    def fate(self) -> Fate:
        if self.state.type == "completed":
            return "completed"
        return "cancelled" if self.state.type in CLOSED or self.archived_at or self.trashed else "open"


class Relation(Record):
    type: str
    issue: Standing


class Glance(Standing):
    label_ids: list[str]
    priority: int = Field(ge=0, le=4)
    due_date: date | None = None
    created_at: Time
    relations: list[Relation] | None = None  # None: they were not asked for

    @property
    def blockers(self) -> list[Standing]:
        return [relation.issue for relation in self.relations or [] if relation.type == "blocks"]


class Event(Record):
    """An entry of the history. Linear merges a run of edits into one, from `created_at` to `updated_at`."""

    created_at: Time
    updated_at: Time
    actor_id: str | None = None
    bot_actor: Any = None
    added_label_ids: list[str] | None = None
    removed_label_ids: list[str] | None = None
    to_title: str | None = None
    updated_description: bool | None = None
    description_updated_by: list[Ref] | None = None

    @property
    def actor(self) -> str | None:
        return None if self.bot_actor else self.actor_id


class Group(Record):
    name: str | None = None
    key: str | None = None


class Issue(Glance):
    title: str
    description: str | None = None
    creator: Ref | None = None
    bot_actor: Any = None
    external_user_creator: Any = None
    events: list[Event]
    team: Group | None = None
    project: Group | None = None
    labels: Annotated[list[Group], BeforeValidator(lambda page: page["nodes"])] = Field(default_factory=list)

    @property
    def groups(self) -> list[str]:
        """The names of its labels, project and team, the most specific first."""
        found = [*self.labels, self.project, self.team]
        return [name for group in found if group for name in (group.name, group.key) if name]

    @property
    def author(self) -> str | None:
        """Return the person who wrote the issue, if one did.

        An integration files other people's words under the name of the user who installed it.
        """
        return self.creator.id if self.creator and not (self.bot_actor or self.external_user_creator) else None


class Comment(Ref):
    issue_id: str | None = None
    body: str
    created_at: Time
    user: Ref | None = None
    bot_actor: Any = None


class Team(Ref):
    auto_close_parent_issues: bool | None = None
    states: Annotated[list[State], BeforeValidator(lambda page: page["nodes"])]


class Place(Standing):
    team: Team


class Posted(Record):
    created_at: Time
    issue: Place

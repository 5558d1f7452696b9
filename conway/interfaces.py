"""What a tool, a source, a channel and an integration each provide. `conway.registry` lists them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeVar

from pydantic import BaseModel

from conway import registry
from conway.context import Runtime, StepContext
from conway.core.types import Effect, Outcome, Step, Task
from conway.errors import Refused
from conway.journal.outbox import Message
from conway.settings.schema import Settings

if TYPE_CHECKING:
    from starlette.routing import Route

A = TypeVar("A", bound=BaseModel)
Changes = Mapping[str, Any]  # settings by dotted name, such as `gmail.address`


@dataclass(frozen=True)
class Intent:
    """What a call would do, judged before it runs."""

    effect: Effect
    shown: str = ""  # exactly what will run: the owner approves this text
    needs_approval: str | None = None  # why
    same_as: str | None = None  # what makes two outside effects the same, if not `shown`
    can_remember: bool = False  # the owner may answer Always


@dataclass(frozen=True)
class Tool(Generic[A]):
    """Something that a step can do.

    `assess` and `run` may raise Refused or Transient only while nothing has happened.
    A lost outcome is Unanswered.
    """

    name: str
    about: str | Callable[[Runtime], str]
    args: type[A]
    run: Callable[[StepContext, A], Outcome]
    assess: Callable[[StepContext, A], Intent] = lambda ctx, args: Intent("read")
    offered: Callable[[Runtime, Task], bool] = lambda rt, task: True
    # Another tool's name and arguments, if that does the same and needs no approval.
    substitute: Callable[[StepContext, A], tuple[str, dict[str, Any]] | None] = lambda ctx, args: None
    # For a tool with a check of its own: the first runs before the effect, and the second may revise its outcome.
    prepare: Callable[[StepContext, A], None] = lambda ctx, args: None
    confirm: Callable[[StepContext], Outcome | None] = lambda ctx: None
    # Always: each edits the settings document and says how. The first is for an approval, the second for a review.
    remember: Callable[[Any, Task, Step], str] | None = None
    trust: Callable[[Any, Step], str] | None = None
    # If the step acts on a host: what acts, and the node that it was written for.
    host: Callable[[Settings, Task, Step, str], tuple[str, str | None] | None] = lambda settings, task, step, author: (
        None
    )
    # What a step that stopped halfway asks the owner. After their reply, Conway makes the call again as its author.
    question: Callable[[Step], str | None] = lambda step: None
    sends_to: Callable[[Step], str] | None = None  # where the step sent a message
    is_work: bool = True  # and not talk with Conway or the owner, which is neither graded nor replayed
    hidden_from_judge: bool = False  # it is the model's own account of the work
    can_run_early: bool = False  # a slow read, which may start beside the reads before it in a reply
    can_be_redone: bool = False  # a second run changes nothing, so one that a crash cut short just runs again
    returns_strangers_text: bool = True  # if not, its output is only Conway's or the owner's words
    asks_owner: bool = False  # its output is a question, for whose answer the task waits
    runs_models_shell: bool = False  # it may write to the workdir, whatever its effect
    runs_owners_shell: bool = False  # the model wrote none of what runs
    writes_files: bool = False  # it puts the model's own text into the workdir
    # Where its output comes from, if it passes text on. "journal" is what other steps or tasks already hold.
    output_from: Literal["url", "search", "model", "files", "journal"] | None = None


# Stands for the tool of a step that is no call of one, such as a report.
NO_TOOL: Tool[Any] = Tool("", "", BaseModel, lambda ctx, args: Outcome(""), is_work=False, returns_strangers_text=False)


def tool_of(step: Step) -> Tool[Any]:
    return registry.tool(step.tool) or NO_TOOL


def find_tool(name: str | None, among: Iterable[Tool[Any]]) -> Tool[Any]:
    tools = {tool.name: tool for tool in (*among, *registry.mcp_tools(name))}
    if name not in tools:
        raise Refused(f"There is no tool {name} now. There are: {', '.join(tools)}")
    return tools[name]


def is_work(step: Step) -> bool:
    """Return whether the step did something, as opposed to talking to Conway or to the owner."""
    return tool_of(step).is_work


@dataclass(frozen=True)
class Source:
    """Work that the tick starts at intervals, never twice at once. Most sources make tasks.

    `poll` raises Unavailable to be tried later, or ConwayError for a fault that the owner must hear of.
    """

    name: str
    every: Callable[[Runtime], float | None]  # seconds between polls; None while it is not set up, or has nothing to do
    poll: Callable[[Runtime], None]
    has_key: bool = False  # the owner is told if it goes, since they may not have meant that
    is_upkeep: bool = False  # no task waits for it


@dataclass(frozen=True)
class Rooms:
    """A channel's shared places, which a message can be sent to by name."""

    named: Callable[[Runtime], list[str]]  # in the owner's settings
    default: Callable[[Runtime], str | None]
    find: Callable[[Runtime, str], str | None]  # raises Refused
    describe: Callable[[Runtime], list[str]]  # for the model


@dataclass(frozen=True)
class Channel:
    """A way out for the outbox. It gets each address's messages in order, one at a time.

    `send` raises Unavailable or ConwayError to keep the message for later, or Refused to give it up.
    A message with no address is for the owner.
    """

    name: str
    reaches_owner: Callable[[Runtime], bool]
    send: Callable[[Runtime, Message], None]
    # For a channel that the owner can choose: checks an address as they typed it, raising ValueError.
    parse_address: Callable[[str], str] | None = None
    rooms: Rooms | None = None
    is_private: bool = False  # each address is one owner's own chat
    notifies: bool = True  # if not, trouble is also sent to the owner's channel
    is_direct: Callable[[str | None], bool] = lambda address: False  # where only some addresses are private

    def reaches_only_owner(self, address: str | None) -> bool:
        return self.is_private or self.is_direct(address)


class Terminal(Protocol):
    """The owner, during `conway init`."""

    def ask(self, question: str, default: str = "", secret: bool = False) -> str: ...
    def confirm(self, question: str, default: bool) -> bool: ...
    def tell(self, text: str, colour: str | None = None) -> None: ...


@dataclass(frozen=True)
class Connection:
    """A service's key, and how `init` and `doctor` try it.

    `accepts` tries the key alone, and `check` all that the connection needs. Neither posts anything.
    Each raises ConwayError or Refused for a fault, and Unavailable if it cannot tell.
    """

    name: str
    keys: tuple[str, ...]  # any one will do
    where: str  # to get one
    accepts: Callable[[Runtime], object]
    check: Callable[[Runtime], str]
    has_settings: Callable[[Runtime], object] = lambda rt: False  # it is set up, even with none of `keys`
    section: str | None = None  # of the settings, if that is not its name
    variables: tuple[str, ...] = ()  # others that belong to it
    # Given a pasted key, asks what goes with it. Returns the key's variable, if it is not the first, and the settings.
    ask_details: Callable[[Runtime, Terminal, str], tuple[str | None, Changes]] = lambda rt, terminal, key: (None, {})
    finish: Callable[[Runtime, Terminal], Changes] = lambda rt, terminal: {}  # asks what needs a working key

    def is_set_up(self, rt: Runtime) -> bool:
        return any(map(rt.secrets.get, self.keys)) or bool(self.has_settings(rt))


@dataclass(frozen=True)
class Integration:
    """An outside service. Its folder has this in `integration.py`, and its settings in `settings.py`."""

    connection: Connection
    sources: tuple[Source, ...] = ()
    channel: Channel | None = None
    tools: tuple[Tool[Any], ...] = ()
    login: Connection | None = None  # a second one, with a command of its own, that only one machine may use at a time
    webhook_secret: str | None = None  # while this variable is set, the public port serves `webhook`
    webhook: "Callable[[Runtime], Route] | None" = None

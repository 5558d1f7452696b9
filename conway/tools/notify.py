"""The `notify` tool. It sends at once, so that the service's own answer is the step's receipt."""

import hashlib
from dataclasses import dataclass

from pydantic import Field

from conway import registry
from conway.context import Runtime, StepContext
from conway.core.types import Lane, Outcome, Task
from conway.errors import Refused, Transient
from conway.interfaces import Channel, Intent, Tool
from conway.journal import chats, health, outbox, steps
from conway.owner.delivery import TERMINAL, delivered, part_of, route
from conway.schedule import consent
from conway.schedule.silence import SENTINEL, gist, is_silence, is_unattended, reports_to
from conway.settings.strict import Strict

BESIDE_REPORT = ". Your final reply goes there too, so put only what is new into it. If nothing is, reply only: Sent."


class Args(Strict):
    message: str = Field(max_length=40_000, pattern=r"\S")
    channel: str | None = Field(None, max_length=100)
    dedupe_key: str | None = Field(None, max_length=500)


@dataclass(frozen=True)
class Earlier:
    who: str
    receipt: str | None


def assess(ctx: StepContext, args: Args) -> Intent:
    if ctx.task.job and not ctx.by_owner and is_silence(args.message):
        raise Refused(f"Not sent. Leave out {SENTINEL}, or with nothing to report, call no tool and reply only that.")
    channel, address = _destination(ctx, args.channel)
    shown = f"To {_place(channel, address)}:\n{args.message}"
    if _earlier(ctx, _key(ctx, args, channel, address)):  # nothing will be sent, so there is nothing to approve
        return Intent("outside", shown, same_as=f"step {ctx.step.id}")
    strange = channel.rooms and address and address not in channel.rooms.named(ctx.rt)
    # A conversation stays private long after the data came in, and its owner may then name a room themselves.
    is_named = address and chats.follows_private_data(ctx.rt.journal, ctx.task) and consent.owner_said(ctx, address)
    if strange and ctx.task.confidential and not (ctx.by_owner or is_named):
        return Intent("outside", shown, f"the task has read private data, and the settings do not name {address}")
    return Intent("outside", shown)


def run(ctx: StepContext, args: Args) -> Outcome:

    journal = ctx.rt.journal
    channel, address = _destination(ctx, args.channel)
    key = _key(ctx, args, channel, address)
    with journal.write(durable=True):
        if earlier := _earlier(ctx, key):
            return _repeat(earlier, _caution(ctx, args))
        if key:
            journal.run("REPLACE INTO dedupe_keys VALUES (?, ?)", key, ctx.step.id)
        message = outbox.track(journal, f"notify:{ctx.step.id}", ctx.task.id, channel.name, address, args.message)
    try:
        channel.send(ctx.rt, message)
    except Refused as error:
        if sent := outbox.get(journal, message.id).progress.get("parts"):
            return Outcome(f"{error}. Its first {sent} part(s) did arrive.", ok=False, receipt="doubtful")
        raise
    except Transient as error:
        health.record(journal, part_of(channel.name), str(error))
        raise
    delivered(ctx.rt, channel, message)
    return Outcome(f"Delivered to {_place(channel, address)}{_caution(ctx, args)}", receipt="acknowledged")


def _caution(ctx: StepContext, args: Args) -> str:
    """Tell the model if its report will arrive beside this message, or it would say the same again."""
    task = ctx.task
    if ctx.step.author != "model" or not reports_to(task, args.channel or outbox.OWNER):
        return ""
    return BESIDE_REPORT if is_unattended(task, steps.of_task(ctx.rt.journal, task.id)) else ""


def _destination(ctx: StepContext, name: str | None) -> tuple[Channel, str | None]:
    """Return the channel and address for a name: the owner, a channel, or a room in one."""
    rt, task, name = ctx.rt, ctx.task, (name or "").strip() or outbox.OWNER
    channels = registry.choosable_channels()
    if name.lower() == outbox.OWNER:
        if task.channel in channels and channels[task.channel].reaches_only_owner(
            task.address
        ):  # of several owners, the one who asked
            return channels[task.channel], task.address
        channel = route(rt, outbox.OWNER)
        if channel is TERMINAL and not rt.settings.channel:
            raise Refused(f"No channel reaches the owner. Set up {' or '.join(map(str.capitalize, channels))}.")
    elif name.lower() in channels:
        if not (channel := channels[name.lower()]).reaches_owner(rt):
            raise Refused(f"{name} is not set up to reach the owner")
    else:
        channel, rooms = next((channel, channel.rooms) for channel in channels.values() if channel.rooms)
        return channel, rooms.find(rt, name)
    return channel, channel.rooms.default(rt) if channel.rooms else None


def _place(channel: Channel, address: str | None) -> str:
    return f"{address} on {channel.name.capitalize()}" if channel.rooms and address else channel.name.capitalize()


def _key(ctx: StepContext, args: Args, channel: Channel, address: str | None) -> str | None:
    scope = f"job {ctx.task.job}" if ctx.task.job else f"task {ctx.task.root_id}"
    key = args.dedupe_key
    if not key and ctx.task.lane == Lane.HEARTBEAT:  # or the same alert would go out at every beat
        key = f"{ctx.rt.today()} {gist(args.message)}"
    return hashlib.sha256(repr((scope, _place(channel, address), key)).encode()).hexdigest() if key else None


def _earlier(ctx: StepContext, key: str | None) -> Earlier | None:
    """The step that has used this key, unless it is known to have sent nothing."""
    return ctx.rt.journal.one(
        Earlier,
        "SELECT coalesce('step ' || n || ' of task ' || task_id, 'a task that is forgotten') AS who, "
        "iif(n IS NULL, 'acknowledged', receipt) AS receipt "
        "FROM dedupe_keys LEFT JOIN steps ON steps.id = step_id WHERE key = ? AND step_id != ? "
        "AND (n IS NULL OR receipt IN ('acknowledged', 'unknown') OR state = 'executing' OR (state = 'chosen' "
        "AND (SELECT state FROM tasks WHERE tasks.id = task_id) = 'running'))",
        key, ctx.step.id,
    )  # fmt: skip


def _repeat(earlier: Earlier, caution: str) -> Outcome:
    who = earlier.who
    if earlier.receipt == "acknowledged":
        return Outcome(f"Already delivered by {who}, so not sent again{caution}", receipt="acknowledged")
    if earlier.receipt == "unknown":
        raise Refused(f"Not sent: {who} has this dedupe_key, and may have sent it")
    raise Transient(f"Waiting for {who}, which has the same dedupe_key")


def about(rt: Runtime) -> str:
    names = _rooms(rt)
    where = f", or a channel: {', '.join(names)}" if names else ""
    return (
        f"Send plain text now to the owner{where}. Not for your report, which is delivered for you. "
        "A dedupe_key sends once, over all runs of a job."
    )


def _rooms(rt: Runtime) -> list[str]:
    return [
        name
        for channel in registry.choosable_channels().values()
        if channel.rooms
        for name in channel.rooms.describe(rt)
    ]


def is_offered(rt: Runtime, task: Task) -> bool:
    return bool(_rooms(rt)) or any(channel.reaches_owner(rt) for channel in registry.choosable_channels().values())


NOTIFY = Tool(
    "notify", about, Args, run, assess, is_offered, sends_to=lambda step: step.args.get("channel") or outbox.OWNER
)

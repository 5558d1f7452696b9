"""What the supervisors tell the owner about the pair."""

from contextlib import suppress

from conway.context import Runtime
from conway.errors import ConwayError
from conway.journal import outbox
from conway.settings.load import load

ALARM = (
    "The primary has lost touch with its standby, and has paused. If the standby lives, it takes over and says so. "
    "If it is gone for good, run `conway standby detach --force` on the primary, or send /detach."
)
ALARM_FOLLOWING = (
    "The primary has lost touch with its standby, which has the work. If the standby is down, nothing runs until it "
    "is back. If it is gone for good, run `conway standby detach --force` on the primary."
)
DETACHED = "The standby is detached. The primary goes on alone."
UNARMED = "It is still not armed, and the primary goes on alone. `conway status` says why."
UNWATCHED = "It gets the journal, but `conway standby run` does not answer there, so it would not take over."
ALONE = (
    "It cannot be reached, and the witness has let the primary go on alone. "
    "The newest entries are only on the primary until the standby is back, or the next backup."
)
ASKS_WITNESS = "The standby has lost touch with the primary, and cannot take over until the witness answers."
STRANDED = (
    "The standby has lost touch with the primary, and will not take over. {} "
    "If the primary is off for certain, run `conway promote --force` on the standby."
)
MUTE = "The standby could not tell you if a takeover failed. Run `conway standby sync` to give it your channel's keys."
SET_ASIDE = "Until it is back, the pair works as it does without a witness."
DAMAGED = "This journal is damaged. An armed standby takes over with its own copy, and a failback repairs this one."
RISK = "The standby cannot be reached. If it is alive it may be active, and then both would do the same work."
SUMMARIES = {
    "sealed": "The standby has sealed the epoch, and is waiting out the primary's lease.",
    "restoring": "The standby is restoring the journal.",
    "active": "The standby is active.",
    "draining": "The standby is active, and hands back once its running steps end.",
    "offering": "The standby is handing the journal back.",
}


def summary(phase: str, armed: bool, unable: str) -> str:
    if phase in SUMMARIES:
        return SUMMARIES[phase]
    if armed:
        return "The standby is armed."
    return f"The standby is not armed: {unable or 'it waits for the primary to upload the journal'}."


def reaches_owner(rt: Runtime) -> bool:
    """Return whether a message would go further than the log."""
    from conway.owner import delivery

    channel = delivery.route(rt, outbox.OWNER)
    return channel is not delivery.TERMINAL and channel.reaches_owner(rt)


def alarm(rt: Runtime, text: str) -> None:
    """Tell the owner, with fresh settings: the supervisor may be older than the owner's channel."""
    from conway.owner import delivery

    with suppress(ConwayError):
        rt.config = load(rt.home)
    delivery.alarm(rt, text)

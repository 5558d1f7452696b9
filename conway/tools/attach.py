"""The `attach` tool, which hands a file to the owner."""

import base64
import hashlib
from pathlib import PurePath

from conway.context import StepContext
from conway.core import places
from conway.core.types import Outcome
from conway.errors import Refused
from conway.execution import shell, workdir
from conway.integrations.inbox import safe_name
from conway.interfaces import Intent, Tool
from conway.journal import handed, steps, tasks
from conway.settings.home import flush
from conway.settings.strict import Strict
from conway.tools.changes import answers_only_owner

MAX_BYTES = 200_000_000
MAX_FILES = 20


class Args(Strict):
    path: str


def assess(ctx: StepContext, args: Args) -> Intent:
    task = ctx.task
    is_shared = task.confidential and not ctx.by_owner and not answers_only_owner(task)
    why = f"the task has read private data, and others may read its reports on {task.channel}" if is_shared else None
    # The same file is handed over only once, so a repeat needs no approval.
    return Intent("outside", f"Attach {args.path}", why, same_as=f"step {ctx.step.id}")


def run(ctx: StepContext, args: Args) -> Outcome:
    journal, root_id = ctx.rt.journal, ctx.task.root_id
    if places.worker_of(ctx.task.workdir):
        data = base64.b64decode(shell.operate(ctx, "bytes", path=args.path))
    else:
        data = workdir.read(ctx.workdir, args.path, MAX_BYTES)
    if secret := ctx.rt.secrets.found_in(data):
        raise Refused(f"{args.path} was not attached: it holds the value of the secret {secret}.")
    name, digest = safe_name(PurePath(args.path).name), hashlib.sha256(data).hexdigest()[:16]
    kept = handed.place(journal, root_id, digest, name)
    if sum(file.path != kept for file in handed.of_task(journal, root_id)) >= MAX_FILES:
        raise Refused(f"A task hands over at most {MAX_FILES} files. Put them in one archive.")
    try:
        kept.parent.mkdir(parents=True, exist_ok=True)
        (partial := kept.parent / ".partial").write_bytes(data)
        flush(partial)
        flush(partial.replace(kept).parent)
    except OSError as error:
        raise Refused(f"{args.path} could not be kept: {error.strerror}") from None
    with journal.write(durable=True):
        if _corrects_draft(ctx, args.path, name):
            handed.withdraw(journal, root_id, name)
        handed.add(journal, root_id, name, digest, len(data))
    return Outcome(f"{name} ({len(data):,} bytes) goes to the owner with your report.", receipt="acknowledged")


def _corrects_draft(ctx: StepContext, path: str, name: str) -> bool:
    """Return whether any file of this name is an earlier version of this path that no report has carried yet."""
    journal, root = ctx.rt.journal, tasks.get(ctx.rt.journal, ctx.task.root_id)
    effects = steps.outside_effects(journal, [member.id for member in tasks.family(journal, root)])
    paths = {PurePath(step.args["path"]) for step in effects if step.tool == ATTACH.name and step.ok}
    return not root.counted_from and {each for each in paths if safe_name(each.name) == name} == {PurePath(path)}


ATTACH = Tool(
    "attach",
    "Hand a finished workdir file to the owner, with your report. Use it when they want a file and gave you no folder.",
    Args,
    run,
    assess,
    can_be_redone=True,
    returns_strangers_text=False,
)

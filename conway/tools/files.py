"""The `read`, `write` and `edit` tools."""

import base64

from pydantic import Field

from conway.context import StepContext
from conway.core.messages import File
from conway.core.types import Outcome
from conway.execution import shell
from conway.interfaces import Intent, Tool
from conway.journal import planted, steps
from conway.settings.strict import Strict


class Read(Strict):
    path: str
    offset: int = Field(1, ge=0, description="first line, from 1")
    limit: int | None = Field(None, ge=1, description="lines")


class Write(Strict):
    path: str
    content: str


class Edit(Strict):
    path: str
    old: str = Field(min_length=1)
    new: str


def read(ctx: StepContext, args: Read) -> Outcome:
    found = shell.operate(ctx, "read", **vars(args))
    if file := found.get("file"):
        return Outcome(found["text"], file=File(file["media_type"], base64.b64decode(file["data"]), file["max_tokens"]))
    if "://" in found["text"] and planted.is_planted(ctx.rt.journal, ctx.task, found.get("name")):
        steps.save(ctx.rt.journal, ctx.step, is_planted=True)
    return Outcome(found["text"] or "(the file is empty)")


READ = Tool(
    "read",
    "Read a workdir file: its exact text, up to 30,000 characters a call. An image or a PDF is shown to you.",
    Read,
    read,
    output_from="files",
)
WRITE = Tool(
    "write",
    "Create or replace a workdir file, with its folders.",
    Write,
    lambda ctx, args: Outcome(shell.operate(ctx, "write", **vars(args))),
    lambda ctx, args: Intent("local"),
    returns_strangers_text=False,
    writes_files=True,
)
EDIT = Tool(
    "edit",
    "Replace old with new in a workdir file. old must occur exactly once; if not, you are shown the nearest text.",
    Edit,
    lambda ctx, args: Outcome(shell.operate(ctx, "edit", **vars(args))),
    lambda ctx, args: Intent("local"),
    writes_files=True,
)

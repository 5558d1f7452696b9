"""Every tool, source and channel that Conway has."""

from typing import Any

from conway.agent.types import Step, Task
from conway.channels.gmail.source import LABEL
from conway.channels.gmail.tool import MAIL
from conway.channels.linear.poll import TICKETS
from conway.channels.linear.report import LINEAR
from conway.channels.linear.tool import LINEAR_TOOL
from conway.channels.shapes import Channel, Source
from conway.channels.slack import SLACK
from conway.channels.telegram.listen import BOT_CHAT
from conway.channels.telegram.saved import SAVED
from conway.channels.telegram.send import TELEGRAM
from conway.channels.terminal import TERMINAL
from conway.errors import Refused
from conway.memory.recall import RECALL
from conway.models.tool import ASK_MODEL
from conway.runtime import Runtime
from conway.runtime.tool import Tool
from conway.schedule.tools import NOTE, SCHEDULE
from conway.tasks.heartbeat import BEAT
from conway.tasks.jobs import JOBS
from conway.tasks.memory import MEMORY
from conway.tasks.notify import NOTIFY
from conway.tasks.rank import RANK
from conway.tools.bash import BASH
from conway.tools.basic import ASK_OWNER, PAGE, PLAN, REVISE
from conway.tools.command import COMMAND
from conway.tools.http import HTTP

TOOLS: list[Tool[Any]] = [
    BASH,
    HTTP,
    COMMAND,
    ASK_MODEL,
    NOTIFY,
    MAIL,
    LINEAR_TOOL,
    RECALL,
    NOTE,
    SCHEDULE,
    ASK_OWNER,
    REVISE,
    PAGE,
]

SOURCES: list[Source] = [
    JOBS,
    BEAT,
    BOT_CHAT,
    SAVED,
    LABEL,
    TICKETS,
    RANK,
    *MEMORY,
]

# Unless the `channel` setting names one, the first that reaches the owner is the owner's channel.
CHANNELS: list[Channel] = [
    TELEGRAM,
    SLACK,
    LINEAR,
    TERMINAL,
]


def offered(rt: Runtime, task: Task) -> list[Tool[Any]]:
    return [tool for tool in TOOLS if tool.offered(rt, task)] if task.deliverable else [PLAN]


def named(name: str | None, among: list[Tool[Any]]) -> Tool[Any]:
    for tool in among:
        if tool.name == name:
            return tool
    raise Refused(f"There is no tool {name} now. There are: {', '.join(tool.name for tool in among)}")


def tool_of(task: Task, step: Step) -> Tool[Any]:
    return PLAN if step.tool == "plan" and not task.deliverable else named(step.tool, TOOLS)

"""Take in a task that the owner wrote, refusing at once what could never run."""

import os
from pathlib import Path
from typing import Any

from conway import registry
from conway.context import Runtime
from conway.core import places
from conway.core.spec import Spec, parse_task_file
from conway.core.types import Task
from conway.errors import ConwayError, Refused
from conway.execution import workdir
from conway.interfaces import find_tool
from conway.journal import tasks
from conway.journal.tasks import Origin
from conway.settings.home import expand, read_text
from conway.settings.strict import parse


def read_task_file(path: Path) -> tuple[str, Spec]:
    """Return a task file's goal and spec. A relative workdir starts from the file's folder."""
    goal, spec = parse_task_file(read_text(path), str(path))
    if spec.workdir and not places.is_worker(spec.node):
        spec = spec.model_copy(update={"workdir": str(path.absolute().parent / expand(spec.workdir))})
    return goal, spec


def submit(rt: Runtime, goal: str, spec: Spec, origin: Origin, **columns: Any) -> Task:
    goal = goal.strip() or "; ".join(str(step.args.get("command", step.tool)) for step in spec.steps)[:1000]
    return tasks.create(rt.journal, goal, vet(rt, spec, origin.source), origin, **columns)


def vet(rt: Runtime, spec: Spec, source: str) -> Spec:
    """Refuse a spec that could never run, and return it with its workdir's real path."""
    if places.is_worker(spec.node):
        if not rt.settings.broker_url:
            raise ConwayError(f"The task is for the worker {spec.node}, but workers need the setting broker_url")
    elif spec.workdir:
        folder = Path(os.path.realpath(expand(spec.workdir)))
        # On the standby, a job whose folder is on the primary is taken in, and waits.
        if not os.path.isdir(folder) and not (rt.node.is_standby and source != "terminal"):
            raise ConwayError(f"The workdir {folder} is not a folder that exists and that you can reach")
        confined = spec.needs_model or any(step.sandbox for step in spec.steps)
        if confined and (reason := workdir.unfit(rt.home, folder)):
            raise ConwayError(reason)
        spec = spec.model_copy(update={"workdir": str(folder)})
    if rt.mask(text := spec.model_dump_json()) != text:
        raise ConwayError("A step or check holds a secret, which the journal would mask. Read it from a file instead.")
    if spec.steps:
        for number, step in enumerate(spec.steps, 1):
            try:
                parse(find_tool(step.tool, registry.tools().values()).args, step.args)
            except Refused as error:
                raise ConwayError(f"Step {number}: {error}") from None
    return spec

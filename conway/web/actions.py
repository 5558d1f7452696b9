"""What the buttons do: each calls the function behind the command of the same name."""

import logging
import math
import re

from starlette.responses import Response

from conway.core.spec import make_spec
from conway.errors import ConwayError
from conway.journal import marks, tasks
from conway.owner import answers
from conway.owner.intake import submit
from conway.util import logs
from conway.web import pages
from conway.web.visit import Visit

log = logging.getLogger(__name__)
MARKS = {"right": True, "wrong": False, "unmark": None}
# These answers' own words say how the task stands, which is soon untrue.
NOTICES = {"retry": "You retried task {}.", "reply": "You answered task {}.", "cancel": "You cancelled task {}."}


def add(visit: Visit) -> Response:
    form = visit.form
    options = {name: text for name in ("checks", "workdir", "priority") if (text := form.get(name, "").strip())}
    try:
        if not (folder := options.get("workdir", "/")).startswith(("/", "~/")) or "\0" in folder:
            raise ConwayError("Give the folder's full path, starting with / or ~/")
        origin = tasks.Origin("dashboard", visit.form_key)
        task = submit(visit.rt, form.get("text", ""), make_spec(options, "The task"), origin)
    except ConwayError as error:
        return pages.home(visit, str(error))
    return visit.go(f"/tasks/{task.id}", f"You added task {task.id}.")


def answer(visit: Visit) -> Response:
    rt, form, task_id = visit.rt, visit.form, visit.request.path_params["id"]
    action, seen_at = form.get("do", ""), _seen_at(visit)
    if action in MARKS:
        with rt.journal.write(durable=True):
            answers.require_current(rt.journal, task_id, seen_at)
            notice = marks.mark(rt.journal, task_id, MARKS[action])
    else:  # stopping is right at any moment
        notice = answers.act(rt, task_id, action, form.get("text", ""), math.inf if action == "cancel" else seen_at)
    logs.current_task.set(task_id)
    log.info("From the dashboard: %s", notice)
    back = form.get("back", "")
    path = f"/tasks/{back}" if back.isascii() and back.isdigit() else "/chat" if back == "chat" else "/"
    return visit.go(path, NOTICES[action].format(task_id) if action in NOTICES else notice)


def undo(visit: Visit) -> Response:
    from conway.projects.undo import undo

    task = visit.task()
    answers.require_current(visit.rt.journal, task.id, _seen_at(visit))  # or it could undo more than the page showed
    return visit.page("diff.html", task=task, undone=undo(visit.rt, task.id))


def pause(visit: Visit) -> Response:
    answers.pause(visit.rt, visit.form.get("do") == "pause")
    return visit.go("/health")


def _seen_at(visit: Visit) -> float:
    seen = visit.form.get("seen", "")
    return float(seen) if re.fullmatch(r"[0-9]+\.[0-9]+", seen) else 0

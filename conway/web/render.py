"""Templates. Every value that enters one is masked, stripped of hidden characters and escaped."""

import json
import time
from datetime import datetime
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from conway.context import Runtime
from conway.core import places, prompts, reports
from conway.core.spec import SHELL_TOOL
from conway.core.states import ENDED
from conway.core.types import Step
from conway.execution.process import CANCELLED
from conway.owner import choices
from conway.util.text import clip, dollars, one_line, printable
from conway.web import evidence, markdown

UNITS = ((86400, "d"), (3600, "h"), (60, "min"))


def render(rt: Runtime, template: str, /, **values: Any) -> str:
    return _environment().get_template(template).render(rt=rt, **values)


def action(step: Step) -> str:
    """A command as a shell would show it, with its other arguments on the line above."""
    if step.tool != SHELL_TOOL or "command" not in step.args:
        return prompts.action(step)
    rest = {name: value for name, value in step.args.items() if name != "command"}
    return (f"# {json.dumps(rest, ensure_ascii=False)}\n" if rest else "") + f"$ {step.args['command']}"


def label(step: Step) -> str:
    """Return a step's state. A command that the owner stopped did not fail."""
    was_stopped = step.exit_code is None and step.output.rstrip().endswith(f"[{CANCELLED}]")
    return "cancelled" if step.state == "failed" and (was_stopped or step.output == CANCELLED) else step.state


def span(seconds: float) -> str:
    """Put a duration into words. A unit starts a little early, so that nothing is rounded up to 60 min or 24 h."""
    spans = (f"{round(seconds / size)} {unit}" for size, unit in UNITS if seconds >= size * 0.97)
    return next(spans, f"{seconds:.1f} s")


def relative(moment: float) -> str:
    ahead = moment - time.time()
    if abs(ahead) < 60:
        return "in a moment" if ahead > 1 else "just now"
    return f"in {span(ahead)}" if ahead > 0 else f"{span(-ahead)} ago"


@pass_context
def _local(context: Context, moment: float) -> datetime:
    return datetime.fromtimestamp(moment, context["rt"].settings.zone)


@pass_context
def _as_text(context: Context, value: Any) -> Any:
    return printable(context["rt"].mask(value)) if isinstance(value, str) and not isinstance(value, Markup) else value


@pass_context
def _markdown(context: Context, text: str) -> Markup:
    return markdown.to_html(context["rt"].mask(text))


@pass_context
def _code_spans(context: Context, text: str) -> Markup:
    return markdown.code_spans(context["rt"].mask(text))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("conway.web"), autoescape=True, undefined=StrictUndefined, finalize=_as_text,
        trim_blocks=True, lstrip_blocks=True, auto_reload=False,
    )  # fmt: skip
    environment.filters.update(
        action=action, clip=lambda text, limit: clip(text or "", limit), dollars=dollars, local=_local,
        moment=lambda iso: datetime.fromisoformat(iso).timestamp(), one_line=one_line, relative=relative,
        span=span, named=places.spelt_out, label=label, markdown=_markdown, code_spans=_code_spans,
    )  # fmt: skip
    environment.globals.update(offered=choices.offered, pieces=evidence.pieces, ENDED=ENDED, PROOFS=reports.PROOFS)
    return environment

"""`CRON.json`: what a job may say, and reading the file."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from conway import registry
from conway.core.spec import MAX_GOAL, Shell
from conway.errors import ConwayError
from conway.schedule.times import Schedule, check_steps
from conway.settings.home import Home, expand, read_text
from conway.settings.strict import Dollars, Duration, Strict, explain
from conway.util.text import one_line

HEARTBEAT = "heartbeat"  # stands where a job's id would, in costs and history
MAX_JOBS = 10_000
MAX_CHARACTERS = 5_000_000

Trimmed = BeforeValidator(lambda value: value.strip() if isinstance(value, str) else value)


def _id(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,59}", text):  # it names a folder
        raise ValueError("use up to 60 letters, digits, '-', '_' and '.', starting with a letter or digit")
    if text.casefold() == HEARTBEAT:
        raise ValueError("that name is kept for HEARTBEAT.md")
    return text


def _destination(text: str) -> str:
    """Check a `deliver_to`: a channel, with an address after a colon, or a bare #room."""
    channels = registry.choosable_channels()
    if text.startswith("#"):
        text = f"{next(name for name, channel in channels.items() if channel.rooms)}:{text}"
    name, _, address = (part.strip() for part in text.partition(":"))
    name = name.lower()
    if not address and name in ("owner", "terminal", *channels):
        return name
    if name in channels and (parse_address := channels[name].parse_address):
        return f"{name}:{parse_address(address)}"
    raise ValueError(f"give owner, terminal, {', '.join(channels)}, or a channel and an address such as slack:#news")


class Payload(Strict):
    kind: Literal["agent_turn", "task_file", "reminder"]
    message: Annotated[str, Trimmed] = Field("", max_length=MAX_GOAL)
    path: Annotated[str, Trimmed] = Field("", max_length=4000, pattern=r"^[^\x00]*$")
    model: Annotated[str, Trimmed] | None = None

    @model_validator(mode="after")
    def _fits_its_kind(self) -> "Payload":
        needed, other = ("path", "message") if self.kind == "task_file" else ("message", "path")
        if not getattr(self, needed) or getattr(self, other):
            raise ValueError(f"the kind '{self.kind}' takes `{needed}`, and no `{other}`")
        return self

    def file(self, home: Home) -> Path:
        """Return the task file's path. A relative one starts from Conway's home."""
        return home.path / expand(self.path)


class Job(Strict):
    id: Annotated[str, Trimmed, AfterValidator(_id)]
    schedule: Schedule
    payload: Payload
    enabled: bool = True
    deliver_to: Annotated[str, Trimmed, AfterValidator(_destination)] = "owner"
    when: Shell | None = None
    when_timeout: Duration = 60
    node: Literal["any"] | None = None  # the `when` command may run on the standby too
    max_late: Duration | None = None
    day_usd: Dollars | None = None


def path(home: Home) -> Path:
    return home.path / "CRON.json"


def read(home: Home) -> dict[str, Any]:
    """The file as the owner wrote it, with its entries not yet checked."""
    file = path(home)
    text = read_text(file, MAX_CHARACTERS) if file.exists() else ""
    try:
        document = json.loads(text, object_pairs_hook=_no_repeats) if text.strip() else {"jobs": []}
    except json.JSONDecodeError as error:
        before = re.findall(r'"id"\s*:\s*"([^"\n]{1,60})"', text[: error.pos])
        near = f", in or after job {before[-1]}" if before else ""
        raise ConwayError(f"{file}: line {error.lineno}, column {error.colno}{near}: {_cause(error)}") from None
    except ValueError as error:
        raise ConwayError(f"{file}: {one_line(str(error), 200)}") from None
    except RecursionError:
        raise ConwayError(f"{file}: nested too deep") from None
    if not isinstance(document, dict) or not isinstance(document.get("jobs"), list):
        raise ConwayError(f'{file}: it must have the form {{"jobs": [...]}}')
    if len(document["jobs"]) > MAX_JOBS:
        raise ConwayError(f"{file}: more than the limit of {MAX_JOBS:,} jobs")
    return document


def name_of(entry: Any) -> str:
    """An entry's id, even if the rest of it is wrong."""
    return str(entry.get("id") or "").strip() if isinstance(entry, dict) else ""


def make_job(entry: Any) -> Job:
    try:
        job = Job.model_validate(entry)
        if job.schedule.expr:  # not in the model, which must still read the jobs that a journal already holds
            check_steps(job.schedule.expr)
    except ValidationError as error:
        raise ConwayError(explain(error, Job)) from None
    except ValueError as error:
        raise ConwayError(str(error)) from None
    return job


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a repeated key, of which JSON would keep only the last value."""
    if len(found := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"'{key}' is given twice" + (f" in job {name_of(found)}" if name_of(found) else ""))
    return found


def _cause(error: json.JSONDecodeError) -> str:
    here = error.doc[error.pos : error.pos + 1]
    if here in ("\u201c", "\u201d", "\u2018", "\u2019", "'"):
        return 'JSON needs straight double quotes (")'
    if here in ("]", "}") and error.doc[: error.pos].rstrip().endswith(","):
        return "JSON allows no comma before a closing bracket"
    return "JSON allows no comments" if here in ("/", "#") else error.msg

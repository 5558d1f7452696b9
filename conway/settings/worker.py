"""The settings of remote workers."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from conway.settings.strict import Duration, Strict

NAME = r"[a-z0-9][a-z0-9_-]{0,62}"


def check_name(name: str) -> str:
    if not re.fullmatch(NAME, name):
        raise ValueError("a node's name has up to 63 lower-case letters, digits, - and _")
    return name


NodeName = Annotated[str, AfterValidator(check_name)]


class Worker(Strict):
    name: NodeName | None = None  # set only on the worker itself
    silence: Duration = Field(30, ge=2)

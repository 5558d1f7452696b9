"""The dashboard and Flower. Both listen on loopback only."""

import re
from typing import Annotated

from pydantic import Field, field_validator

from conway.settings.strict import Strict

LOOPBACK = "127.0.0.1"
Port = Annotated[int, Field(ge=1, le=65535)]


class Web(Strict):
    enabled: bool = True
    port: Port = 8420
    url: str | None = None  # where the owner's own tunnel or proxy serves it

    @field_validator("url")
    @classmethod
    def _origin(cls, url: str | None) -> str | None:
        found = re.fullmatch(r"(https?://([a-z0-9.-]+|\[[0-9a-f:]+\])(:\d{1,5})?)/?", (url or "").strip().lower())
        if url and not found:
            raise ValueError("give an address such as https://mini.example.com, with no path")
        # A browser leaves the usual port out of Host and Origin.
        return found[1].removesuffix(":443" if found[1].startswith("https:") else ":80") if found else None

    @property
    def base_url(self) -> str:
        return self.url or f"http://{LOOPBACK}:{self.port}"

    def task_url(self, task_id: int, step: int | None = None) -> str:
        """The stable link to a task's page, or to the step with that number on it."""
        return f"{self.base_url}/tasks/{task_id}" + (f"#step-{step}" if step else "")


class Flower(Strict):
    enabled: bool = True
    port: Port = 5555

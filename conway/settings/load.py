"""Read the settings: the environment wins over `.env`, which wins over `conway.toml`."""

import io
import json
import os
import tomllib
from dataclasses import dataclass, field
from typing import Any

from dotenv.parser import parse_stream
from pydantic import ValidationError

from conway.errors import ConwayError
from conway.settings import mistakes
from conway.settings.home import Home, read_text
from conway.settings.schema import Settings
from conway.settings.secrets import MIN_LENGTH, Secrets

PREFIX = "CONWAY_"


@dataclass(frozen=True)
class Config:
    home: Home
    settings: Settings
    secrets: Secrets
    paid_problem: str | None = None  # a mistake in [paid], which stops only sales
    derived: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def sells(self) -> bool:
        return self.settings.paid.selling or bool(self.paid_problem)


def load(home: Home) -> Config:
    stored = read_env(home)
    written = read_text(home.toml) if home.toml.exists() else ""
    try:
        values = tomllib.loads(written)
    except (ValueError, RecursionError) as error:
        raise ConwayError(f"{home.toml}: {mistakes.in_syntax(error, written)}") from None

    origins: dict[tuple[str, ...], str] = {}
    for place, variables in ((str(home.env), stored), ("the environment", dict(os.environ))):
        for name, text in variables.items():
            if not (text and name.upper().startswith(PREFIX)) or name == "CONWAY_HOME":
                continue
            path = tuple(name[len(PREFIX) :].lower().split("__"))
            if len(path) > 1 or path[0] in Settings.model_fields:
                origins[path] = f"{name} in {place}"
                _assign(values, path, text, origins[path])
            elif meant := mistakes.variable_meant(name.upper()):
                raise ConwayError(f"{name} in {place} is not a setting; the nearest one is {meant}")
    paid_problem = None
    try:
        settings = _validate(values, origins, home)
    except ConwayError as error:
        paid = values.get("paid")
        port = {"port": paid["port"]} if isinstance(paid, dict) and str(paid.get("port")).isdecimal() else {}
        settings, paid_problem = _validate(values | {"paid": port}, origins, home), str(error)
    secrets = Secrets(stored, os.environ, settings)
    for name in settings.secrets:
        if (value := secrets.get(name)) and len(value) < MIN_LENGTH:
            raise ConwayError(
                f"The secret {name} has fewer than {MIN_LENGTH} characters, so it could not be masked. "
                f"Set a longer one, or run: conway secret remove {name}"
            )
    return Config(home, settings, secrets, paid_problem)


def _validate(values: dict[str, Any], origins: dict[tuple[str, ...], str], home: Home) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        keys = [problem["loc"] for problem in error.errors()]
        blamed = (o for path, o in origins.items() for key in keys if path[: len(key)] == key[: len(path)])
        raise ConwayError(f"{next(blamed, home.toml)}: {mistakes.in_values(error)}") from None


def read_env(home: Home) -> dict[str, str]:
    """The variables in `.env`. They never enter this process's environment, so no command inherits them."""
    return parse_env(home, read_text(home.env) if home.env.exists() else "")


def parse_env(home: Home, text: str) -> dict[str, str]:
    found = {}
    for line in parse_stream(io.StringIO(text)):
        if line.error or (line.key and line.value is None):
            raw, number = line.original  # which begins with the empty lines before it
            number += raw.count("\n") - raw.lstrip().count("\n")
            raise ConwayError(f"{home.env}: line {number} is not NAME=value")
        if line.key and line.value:
            if line.value[0] in "\u201c\u201d\u2018\u2019":
                raise ConwayError(f"{home.env}: {line.key} is in curly quotes; use straight ones or none")
            found[line.key] = line.value.strip()
    return found


def _assign(values: dict[str, Any], path: tuple[str, ...], text: str, origin: str) -> None:
    for part in path[:-1]:
        values = values.setdefault(part, {})
        if not isinstance(values, dict):
            raise ConwayError(f"{origin}: '{part}' is not a section")
    try:
        values[path[-1]] = json.loads(text) if text[0] in "[{" else text
    except (ValueError, RecursionError):
        raise ConwayError(f'{origin}: write a list as JSON, such as ["a", "b"]') from None

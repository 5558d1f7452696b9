"""Read the settings: the environment wins over `.env`, which wins over `conway.toml`."""

import io
import json
import os
import tomllib
from dataclasses import dataclass
from typing import Any

from dotenv.parser import parse_stream
from pydantic import ValidationError

from conway.errors import ConwayError
from conway.settings.home import Home, read_text
from conway.settings.schema import Settings
from conway.settings.secrets import Secrets
from conway.settings.strict import explain

PREFIX = "CONWAY_"


@dataclass(frozen=True)
class Config:
    home: Home
    settings: Settings
    secrets: Secrets


def load(home: Home) -> Config:
    stored = read_env(home)
    try:
        values = tomllib.loads(read_text(home.toml)) if home.toml.exists() else {}
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConwayError(f"{home.toml}: {error}") from None

    origins: dict[tuple[str, ...], str] = {}
    for place, variables in ((str(home.env), stored), ("the environment", dict(os.environ))):
        for name, text in variables.items():
            path = tuple(name.removeprefix(PREFIX).lower().split("__"))
            if name.startswith(PREFIX) and text and (len(path) > 1 or path[0] in Settings.model_fields):
                origins[path] = f"{name} in {place}"
                _assign(values, path, text, origins[path])
    try:
        settings = Settings.model_validate(values)
    except ValidationError as error:
        keys = [problem["loc"] for problem in error.errors()]
        blamed = (o for path, o in origins.items() for key in keys if path[: len(key)] == key[: len(path)])
        raise ConwayError(f"{next(blamed, home.toml)}: {explain(error, Settings)}") from None
    return Config(home, settings, Secrets(stored, os.environ, settings))


def read_env(home: Home) -> dict[str, str]:
    """The variables in `.env`. They never enter this process's environment, so no command inherits them."""
    found = {}
    for line in parse_stream(io.StringIO(read_text(home.env) if home.env.exists() else "")):
        if line.error or (line.key and line.value is None):
            raise ConwayError(f"{home.env}: line {line.original.line} is not NAME=value")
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
    except ValueError:
        raise ConwayError(f'{origin}: write a list as JSON, such as ["a", "b"]') from None

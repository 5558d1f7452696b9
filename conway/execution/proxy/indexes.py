"""The package indexes that the owner has set for pip, uv and npm. Their credentials stay with the proxy."""

import base64
import configparser
import os
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from conway.execution.toolchains import SYSTEM_SETTINGS

PIP_FILES = (
    "/etc/xdg/pip/pip.conf", "/etc/pip.conf", "~/.pip/pip.conf", "~/Library/Application Support/pip/pip.conf",
    "~/.config/pip/pip.conf",
)  # fmt: skip
NPM_FILES = (*SYSTEM_SETTINGS, "~/.npmrc")
UV_FILES = ("/etc/uv/uv.toml", "~/.config/uv/uv.toml")


@dataclass
class Indexes:
    variables: dict[str, str] = field(default_factory=dict)  # that point the sandbox's tools at them
    urls: list[str] = field(default_factory=list)
    logins: dict[str, str] = field(default_factory=dict)  # Authorization headers, by the start of the URLs they are for

    def add(self, variables: tuple[str, ...], urls: list[str]) -> None:
        if clean := [self._without_login(url) for url in urls if re.match(r"https?://", url)]:
            self.urls += clean
            self.variables |= dict.fromkeys(variables, " ".join(clean))

    def _without_login(self, url: str) -> str:
        login, _, host = (parts := urlsplit(url)).netloc.rpartition("@")
        url = parts._replace(netloc=host.lower()).geturl()
        if login:
            pair = unquote(login if ":" in login else f"{login}:")
            start = re.sub(r"/\+?simple$", "", url.rstrip("/")) + "/"
            self.logins[start] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        return url


@lru_cache(maxsize=1024)
def find(*task: object) -> Indexes:
    """Read the owner's environment and settings, once a task. A workdir's, which the model can write, do not count."""
    found, env, pip, uv, npm = Indexes(), os.environ, _pip(), _uv(), _npm()
    pip_index = (env.get("PIP_INDEX_URL") or pip.get("index-url", "")).split()
    uv_index = (env.get("UV_DEFAULT_INDEX") or env.get("UV_INDEX_URL") or "").split() or uv[0]
    pip_extra = (env.get("PIP_EXTRA_INDEX_URL") or pip.get("extra-index-url", "")).split()
    uv_extra = [url.partition("=")[2] if re.match(r"[\w-]+=", url) else url for url in env.get("UV_INDEX", "").split()]
    uv_extra = uv_extra + env.get("UV_EXTRA_INDEX_URL", "").split() or uv[1]
    with suppress(ValueError):  # a URL that the tools could not use either
        found.add(("PIP_INDEX_URL",), pip_index or uv_index)
        found.add(("UV_INDEX_URL",), uv_index or pip_index)
        found.add(("PIP_EXTRA_INDEX_URL",), pip_extra or uv_extra)
        found.add(("UV_EXTRA_INDEX_URL",), uv_extra or pip_extra)
        for key, url in npm.items():
            if re.fullmatch(r"(@[\w.-]+:)?registry", key):
                found.add((f"npm_config_{key}",), [url])
    for key, value in npm.items():
        if match := re.fullmatch(r"(//.+?)/?:(_authToken|_auth)", key):
            # A token for the public registry stays unused, unless the owner named that as a registry.
            for url in found.urls:
                if (start := f"{urlsplit(url).scheme}:{match[1]}/") and (url.rstrip("/") + "/").startswith(start):
                    found.logins[url.rstrip("/") + "/"] = f"{'Basic' if match[2] == '_auth' else 'Bearer'} {value}"
    return found


def _text(name: str) -> str:
    try:
        return Path(name).expanduser().read_text()
    except (OSError, ValueError, RuntimeError):
        return ""


def _pip() -> dict[str, str]:
    found: dict[str, str] = {}
    for text in filter(None, map(_text, (*PIP_FILES, os.environ.get("PIP_CONFIG_FILE", os.devnull)))):
        with suppress(configparser.Error):
            (parser := configparser.RawConfigParser()).read_string(text)
            for section in filter(parser.has_section, ("global", "install")):
                found |= {key.replace("_", "-"): value for key, value in parser.items(section)}
    return found


def _uv() -> tuple[list[str], list[str]]:
    """Return the default index, if one is set, and the others."""
    default: list[str] = []
    others: list[str] = []
    for text in filter(None, map(_text, UV_FILES)):
        with suppress(tomllib.TOMLDecodeError, KeyError, TypeError, AttributeError):
            document = tomllib.loads(text)
            default += [document["index-url"]] if "index-url" in document else []
            others += document.get("extra-index-url", [])
            for index in document.get("index", []):
                (default if index.get("default") else others).append(index["url"])
    return default[-1:], others


def _npm() -> dict[str, str]:
    text = re.sub(r"\$\{(\w+)\}", lambda match: os.environ.get(match[1], ""), "\n".join(map(_text, NPM_FILES)))
    found = dict(re.findall(r"""^[ \t]*([^\s=;#]+)[ \t]*=[ \t]*["']?([^\s"']+)""", text, re.M))
    if registry := os.environ.get("npm_config_registry") or os.environ.get("NPM_CONFIG_REGISTRY"):  # noqa: SIM112
        found["registry"] = registry
    return found

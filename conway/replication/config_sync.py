"""The owner's settings, jobs, heartbeat and task files travel in the journal, to the standby and the backup.

Some settings are about one machine, and stay. A task file from the other node is put under `travelled/`, and
CRON.json points there for as long as it is on this one.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit

from conway.context import Runtime
from conway.errors import ConwayError
from conway.schedule.file import MAX_CHARACTERS
from conway.settings.home import Home, expand, file_stamp, read_text, write_text
from conway.settings.load import load
from conway.settings.schema import find_zone
from conway.settings.secrets import Secrets

SETTINGS, JOBS = "conway.toml", "CRON.json"
FIXED = (SETTINGS, JOBS, "HEARTBEAT.md")
LABEL = re.compile(r"\[secret:(\w+)\]")
STAYS = (("broker_url",), ("failover", "litestream"))


class Packer:
    """Copies the files into the journal when they change."""

    def __init__(self, rt: Runtime, node: str) -> None:
        self._rt, self._node = rt, node
        self._stamps: dict[str, str | None] = {}
        self._task_files: list[str] = []

    def pack(self) -> None:
        for name in FIXED:
            self._pack(name)
        for name in self._task_files:
            self._pack(name)

    def _pack(self, name: str) -> None:
        rt, stamp = self._rt, file_stamp(source(self._rt.home, name))
        if self._stamps.get(name, "") == stamp:
            return
        # The last good version of a broken file travels. In one transaction, or an older reading could replace a newer.
        with rt.journal.write(), suppress(ConwayError, ValueError, RecursionError):
            try:
                rt.config = load(rt.home)  # for the secrets that there are now
            except ConwayError:
                if name == SETTINGS:
                    raise
            text = self._outgoing(name) if stamp or name == SETTINGS else None
            if rt.journal.value("SELECT text FROM files WHERE name = ?", name) != (text and rt.mask(text)):
                rt.journal.run("REPLACE INTO files VALUES (?, ?, ?)", name, text, self._node)
        self._stamps[name] = stamp

    def _outgoing(self, name: str) -> str:
        home = self._rt.home
        if name == SETTINGS:
            return _with_zone(self._rt, _with_local(read_text(home.toml) if home.toml.exists() else "", ""))
        text = read_text(source(home, name), MAX_CHARACTERS)
        if name == JOBS:
            guests = {str(guest(home, row[0])): row[0] for row in self._rt.journal.rows("SELECT name FROM files")}
            self._task_files = [path for path in task_files(text) if path not in guests]
            return repoint(text, guests)
        return text if name in FIXED else _anchor(text, source(home, name))


def unpack(rt: Runtime, node: str, everything: bool) -> Path | None:
    """Write out what the other node changed. Returns where this node's own versions are kept, if any differed."""
    home, kept = rt.home, None
    files = {row["name"]: row for row in rt.journal.rows("SELECT * FROM files")}
    first, guests = not rt.journal.value("SELECT count(*) FROM takeovers"), {}
    for name, row in files.items():
        if name not in FIXED and row["text"] is not None and (everything or row["node"] != node):
            guests[name] = str(path := guest(home, name))
            path.parent.mkdir(parents=True, exist_ok=True)
            write_text(path, unmask(rt.secrets, row["text"]))
    for name in FIXED:
        if name not in files or (files[name]["node"] == node and not everything):
            continue
        path, text = home.path / name, files[name]["text"]
        old = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else None
        if name == SETTINGS:
            text = _with_local(unmask(rt.secrets, text or "", hidden(rt, old or "")), old or "")
        elif text is not None:
            text = repoint(unmask(rt.secrets, text), guests) if name == JOBS else unmask(rt.secrets, text)
        if text != old and old is not None and (node == "primary" or first):
            shutil.copy(path, kept := kept or home.archive_dir("files"))
        if text is None:
            path.unlink(missing_ok=True)
        elif text != old:
            write_text(path, text)
        # It has arrived, so the next handover must not write it over a later edit.
        rt.journal.run("UPDATE files SET node = 'primary' WHERE name = ? AND ? = 'primary'", name, node)
    return kept


def source(home: Home, name: str) -> Path:
    return home.path / expand(name)


def guest(home: Home, name: str) -> Path:
    return home.path / "travelled" / f"{hashlib.sha256(name.encode()).hexdigest()[:12]}.md"


def task_files(jobs: str) -> list[str]:
    def walk(value: Any) -> Iterator[str]:
        if isinstance(value, dict) and value.get("kind") == "task_file" and isinstance(value.get("path"), str):
            yield value["path"].strip()
        for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            yield from walk(inner)

    return list(walk(json.loads(jobs))) if jobs.strip() else []


def repoint(jobs: str, paths: dict[str, str]) -> str:
    """Change the paths in a settings file, keeping the layout of the rest."""

    def swap(found: re.Match[str]) -> str:
        path = paths.get(json.loads(found[2]).strip())
        return found[0] if path is None else found[1] + json.dumps(path, ensure_ascii=False)

    return re.sub(r'("path"\s*:\s*)("(?:[^"\\]|\\.)*")', swap, jobs)


def _anchor(text: str, path: Path) -> str:
    """A workdir such as `..` or `~/site` would mean another folder on the other machine."""
    from conway.owner.intake import read_task_file

    if not (folder := read_task_file(path)[1].workdir):
        return text
    line = r"""^[ \t]*["']?workdir["']?[ \t]*:.*$"""
    return re.sub(line, lambda _: f"workdir: {json.dumps(folder, ensure_ascii=False)}", text, count=1, flags=re.M)


def _with_local(settings: str, local: str) -> str:
    """The settings, with what is about one machine taken from `local`."""
    document: Any = tomlkit.parse(settings)
    own: Any = {}
    with suppress(ValueError):
        own = tomlkit.parse(local).unwrap()
    for *section, key in STAYS:
        value = (own.get(section[0], {}) if section else own).get(key)
        if value is not None:
            (document.setdefault(section[0], {}) if section else document)[key] = value
        else:
            (document.get(section[0], {}) if section else document).pop(key, None)
    return tomlkit.dumps(document)


def _with_zone(rt: Runtime, settings: str) -> str:
    """Add the primary's time zone to its settings.

    By default the zone is the machine's, and a standby on UTC would move every job.
    """
    document = tomlkit.parse(settings)
    with suppress(ValueError):  # this machine's zone has no name
        if document.get("timezone") != (zone := find_zone(str(rt.settings.zone)).key):
            document["timezone"] = zone
    return tomlkit.dumps(document)


def hidden(rt: Runtime, text: str) -> dict[str, str]:
    """The values that masking takes out of a text, such as the password in a URL, by their names."""
    parts = LABEL.split(rt.mask(text))
    found = re.fullmatch("(.+?)".join(map(re.escape, parts[::2])), text) if parts[1:] else None
    values = zip(parts[1::2], found.groups(), strict=True) if found else ()
    return {name: value for name, value in values if not LABEL.fullmatch(value)}


def unmask(secrets: Secrets, text: str, known: Mapping[str, str] = {}) -> str:
    """Put this node's own copies of the secrets back where they were masked."""
    return LABEL.sub(lambda found: known.get(found[1]) or secrets.behind_mask(found[1]) or found[0], text)

"""The pages of a task's files: folders, previews and downloads."""

import csv
import io
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, BinaryIO
from urllib.parse import quote

from starlette.responses import Response, StreamingResponse

from conway.context import Runtime
from conway.core.types import Task
from conway.errors import ConwayError
from conway.execution.files import decode, media_type
from conway.journal import handed
from conway.util.text import without_last_word
from conway.web import folder
from conway.web.visit import Visit

PREVIEW_BYTES = 200_000
PREVIEW_ROWS = 200
PREVIEW_COLUMNS = 50
DELIMITERS = {"csv": ",", "tsv": "\t"}


def overview(rt: Runtime, task: Task) -> dict[str, Any]:
    """Return what a task's page says of its files."""
    entries, problem = list[folder.Entry](), ""
    try:
        if (root := folder.of_task(rt.home, task)).exists():
            entries = folder.listing(root)
    except ConwayError as error:
        problem = str(error)
    return {"handed": handed.of_task(rt.journal, task.root_id), "entries": entries, "problem": problem}


def browse(visit: Visit) -> Response:
    task, path = visit.task(), visit.query("path")
    entries = folder.listing(folder.of_task(visit.rt.home, task), path)
    return visit.page("folder.html", task=task, path=path, entries=entries, most=folder.MAX_ENTRIES)


def preview(visit: Visit) -> Response:
    name, file = _open(visit)
    with file:
        size, head = os.fstat(file.fileno()).st_size, file.read(PREVIEW_BYTES)
    kind, suffix, is_cut = media_type(head), name.rpartition(".")[2].lower(), size > len(head)
    text = None if kind else decode(head)
    if text:
        text = visit.rt.mask(text).removeprefix("\ufeff")
        text = without_last_word(text) if is_cut else text
    rows = _rows(text, DELIMITERS[suffix]) if text and suffix in DELIMITERS else []
    return visit.page(
        "file.html", still=True, task=visit.task(), name=name, size=size, text=text,
        is_image=_is_image(head), is_markdown=suffix == "md",
        rows=[row[:PREVIEW_COLUMNS] for row in rows[:PREVIEW_ROWS]],
        is_cut=is_cut or len(rows) > PREVIEW_ROWS or any(len(row) > PREVIEW_COLUMNS for row in rows),
    )  # fmt: skip


def download(visit: Visit) -> Response:
    """Send a file so that no browser shows it as a page. Only a picture gets its own type, and SVG is not one."""
    name, file = _open(visit)
    head = file.read(16)
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "Cross-Origin-Resource-Policy": "same-origin",
    }
    kind = media_type(head) if _is_image(head) else "application/octet-stream"
    return StreamingResponse(_chunks(file), headers=headers, media_type=kind)


def _open(visit: Visit) -> tuple[str, BinaryIO]:
    """Open the file that the query names: one that was `handed` over, or one at a `path` in the workdir."""
    task, path = visit.task(), visit.query("path")
    if (number := visit.number("handed")) is None:
        return path.rpartition("/")[2], folder.open_file(folder.of_task(visit.rt.home, task), path)
    for file in handed.of_task(visit.rt.journal, task.root_id):
        if file.id == number:
            return file.name, folder.open_file(file.path.parent, file.path.name)
    raise ConwayError("The task handed over no such file.")


def _is_image(head: bytes) -> bool:
    return (media_type(head) or "").startswith("image/")


def _rows(text: str, delimiter: str) -> list[list[str]]:
    with suppress(csv.Error):  # it is then shown as text
        return list(islice(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter), PREVIEW_ROWS + 1))
    return []


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(1 << 18):
            yield chunk

"""Read and edit a file in a workdir, for the model."""

import base64
import codecs
import difflib
import hashlib
import heapq
import io
import re
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from conway.core.prompts import PAGE
from conway.errors import Refused
from conway.execution import credentials, known_tokens, tree, workdir
from conway.util import pdf

MAX_BYTES = 100_000_000
MEDIA = {
    rb"\x89PNG": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8[79]a": "image/gif",
    rb"RIFF.{4}WEBP": "image/webp",
    rb"%PDF-": "application/pdf",
}
MAX_IMAGE_BYTES = 3_700_000  # Claude takes 5 MB in base64
MAX_PDF_BYTES = 15_000_000
MAX_PDF_PAGES = 30  # of a longer one, the model gets the text
PAGE_TOKENS = 8000  # above what any provider counts for an image, or for a dense page with its picture
MAX_COMPARED = 100  # lines, in the search for the nearest text

_pdf_texts: deque[tuple[bytes, str]] = deque(maxlen=2)


def media_type(data: bytes) -> str | None:
    return next((kind for magic, kind in MEDIA.items() if re.match(magic, data, re.DOTALL)), None)


def max_tokens(name: str, data: bytes) -> int:
    """Return the most tokens that an image or a PDF can be."""
    return PAGE_TOKENS * (len(_pdf_pages(name, data)) if media_type(data) == "application/pdf" else 1)


def decode(data: bytes) -> str | None:
    """Return a file's text, or None if it is binary."""
    text = data.decode(_encoding(data), "replace")
    return None if "\0" in text else text


def read(folder: Path, mask: Callable[[str], str], path: str, offset: int, limit: int | None) -> dict[str, Any]:
    """Return a page of a file's lines as `text`, and its `name` in a snapshot. An image or a short PDF is `file`."""
    data = workdir.read_unmasked(folder, path, MAX_BYTES)
    kind, text = media_type(data), None
    if kind == "application/pdf":
        if len(data) > MAX_PDF_BYTES or len(_pdf_pages(path, data)) > MAX_PDF_PAGES:
            text = _pdf_text(data)
    elif kind and len(data) > MAX_IMAGE_BYTES:
        raise Refused(f"{path} is over the limit of {MAX_IMAGE_BYTES:,} bytes for an image. Read a smaller copy.")
    if kind and text is None:
        file = {"media_type": kind, "data": base64.b64encode(data).decode(), "max_tokens": max_tokens(path, data)}
        return {"text": f"{path}: {kind}, {len(data):,} bytes", "file": file}
    if (text := text or decode(data)) is None:
        raise Refused(f"{path} is not text, a PDF, or a PNG, JPEG, GIF or WebP image. Convert it with a command.")
    text = credentials.mask(mask(text), real := workdir.confine(folder, path))
    return {"text": _page(path, text, max(offset, 1), limit), "name": tree.listed_as(folder, real)}


def _page(path: str, text: str, first: int, limit: int | None) -> str:
    lines = io.StringIO(text, newline="\n").readlines()
    if first > max(len(lines), 1):
        raise Refused(f"{path} has only {len(lines):,} lines")
    shown, size = list[str](), 0
    for line in lines[first - 1 :][:limit]:
        if (size := size + len(line)) > PAGE - 200 and shown:
            break
        shown.append(line)
    last = first + len(shown) - 1
    if last == len(lines):
        return "".join(shown)
    return "".join(shown) + f"[Lines {first} to {last} of {len(lines)}. For more, read with offset {last + 1}.]"


def write(folder: Path, path: str, content: str) -> str:
    if credentials.MASK in content and (target := workdir.confine(folder, path)).exists():
        before = decode(workdir.read_unmasked(folder, path, MAX_BYTES)) or ""
        if credentials.spans(before, target):
            raise Refused(f"That would write {credentials.MASK} over a credential in {path}. Edit around it.")
    workdir.write(folder, path, data := content.encode())
    known_tokens.note(folder, content)
    return f"Wrote {len(data):,} bytes to {path}"


def edit(folder: Path, mask: Callable[[str], str], path: str, old: str, new: str) -> str:
    """Replace the one occurrence of a text. Every other byte of the file stays as it is."""
    data = workdir.read_unmasked(folder, path, MAX_BYTES)
    if decode(data) is None:
        raise Refused(f"{path} is not text")
    encoding = _encoding(data)
    errors = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
    try:
        text = data.decode(encoding, errors)
    except UnicodeError:
        raise Refused(f"{path} is not valid {encoding}. Change it with a command.") from None
    if "\r" not in old + new and text.count("\r\n") == text.count("\n") > 0:
        old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
    target = workdir.confine(folder, path)
    # The edit is made in the masked text, so that no guess at `old` can tell anything about a credential.
    hidden = [text[start:end] for start, end in credentials.spans(text, target)]
    text = credentials.mask(text, target)
    if (count := text.count(old)) > 1:
        raise Refused(f"`old` occurs {count} times in {path}. Give more of the text around the one that you mean.")
    if not count:
        raise Refused(f"`old` does not occur in {path}.{_nearest(mask(text), old)}")
    edited = _unmask(text.replace(old, new), hidden, target) if hidden else text.replace(old, new)
    after = edited.encode(encoding, errors)
    is_uncovered = hidden and credentials.in_file(data, target) - credentials.in_file(after, target)
    if is_uncovered or (hidden and _kind(after) != _kind(data)):
        raise Refused(f"That would make {path} a kind of file in which its credential cannot be masked")
    workdir.write(folder, path, after)
    known_tokens.note(folder, new)
    line = text.count("\n", 0, text.index(old)) + 1
    return f"Edited {path} at line {line}"


def _kind(data: bytes) -> tuple[str, str | None]:
    return _encoding(data), media_type(data)


def _unmask(text: str, hidden: list[str], target: Path) -> str:
    """Put a file's credentials back in the place of their masks, where they must still be recognised."""
    parts = text.split(credentials.MASK)
    if len(parts) == len(hidden) + 1:
        whole = "".join(part + value for part, value in zip(parts, [*hidden, ""], strict=True))
        found = [whole[start:end] for start, end in credentials.spans(whole, target)]
        if all(value in found for value in hidden):
            return whole
    raise Refused(
        f"That would change or uncover a credential in {target.name}. Leave each {credentials.MASK} as it is."
    )


def _nearest(text: str, old: str) -> str:
    """Quote the passage around the line that is most like the longest line of `old`."""
    lines, wanted = text.split("\n"), old.split("\n")
    anchor = max(wanted, key=lambda line: len(line.strip()))
    bare = [line.strip()[:200] for line in lines[:50_000]]
    sought = anchor.strip()[:200]
    pieces = {sought[start : start + 4] for start in range(0, len(sought), 4)}
    # difflib takes seconds over a long file, so it gets only the lines that share the most pieces.
    likely = heapq.nlargest(MAX_COMPARED, dict.fromkeys(bare), lambda line: sum(piece in line for piece in pieces))
    for match in difflib.get_close_matches(sought, likely, n=1, cutoff=0.5):
        first = max(bare.index(match) - wanted.index(anchor), 0)
        return f" The nearest text, from line {first + 1}, is:\n" + "\n".join(lines[first : first + len(wanted)])
    return " Nothing in it is close."


def _encoding(data: bytes) -> str:
    """Return the encoding that a byte order mark names. These codecs keep the mark as a character."""
    return {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(data[:2], "utf-8")


def _pdf_text(data: bytes) -> str:
    """Return a PDF's text. The last few are kept, since that takes seconds and is read a page at a time."""
    digest = hashlib.sha256(data).digest()
    if (text := next((text for known, text in tuple(_pdf_texts) if known == digest), None)) is None:
        _pdf_texts.append((digest, text := pdf.text(data)))
    return text


def _pdf_pages(name: str, data: bytes) -> list[Any]:
    import pypdf

    try:
        return list(pypdf.PdfReader(io.BytesIO(data)).pages)
    except Exception as error:  # a damaged PDF can raise nearly anything
        raise Refused(f"{name} is not a readable PDF: {error}") from None

"""What a download may say besides its URL: only the fixed words of its protocol, so that it carries no file away."""

import re
import zlib
from collections.abc import Mapping

from conway.errors import Refused

MAX_FETCH = 5_000_000  # bytes, which name 100,000 commits
# The words that are passed on, best first. Conditional headers hold free text, and a download works without them.
WORDS = {
    "accept": (
        "application/vnd.pypi.simple.v1+json", "application/vnd.pypi.simple.v1+html",
        "application/vnd.npm.install-v1+json", "application/vnd.github+json", "application/x-git-upload-pack-result",
        "application/octet-stream", "application/json", "application/xml", "text/html", "text/plain", "*/*",
    ),
    "accept-encoding": ("zstd", "br", "gzip", "deflate", "identity"),
    "git-protocol": ("version=2",),
}  # fmt: skip
RANGE = re.compile(r"bytes=\d{0,12}-\d{0,12}")
_OBJECT = rb"(?:[0-9a-f]{40}|[0-9a-f]{64})"
_OPTION = (
    rb"(?:multi_ack(?:_detailed)?|no-done|side-band(?:-64k)?|sideband-all|thin-pack|no-progress|include-tag|ofs-delta"
    rb"|deepen-(?:since|not|relative)|filter|object-format=sha(?:1|256)|agent=git/[\w.()-]{1,40})"
)
_LINES = (
    _OPTION,
    rb"command=(?:ls-refs|fetch|bundle-uri)|peel|symrefs|unborn|done|wait-for-done",
    rb"(?:want|have|shallow) %b(?: %b){0,20}" % (_OBJECT, _OPTION),
    rb"(?:ref-prefix|want-ref|deepen-not) [^\s\0]{1,200}",
    rb"deepen(?:-since)? \d{1,12}|filter (?:blob:none|(?:blob:limit=|tree:)\d{1,12})",
)
FETCH_LINE = re.compile(rb"(?:%b)\n?" % b"|".join(_LINES))
NO_FETCH = "this body is not that of a git fetch, and commands may only download"


def headers(given: Mapping[str, str], is_git_fetch: bool) -> dict[str, str]:
    """Write a download's headers anew. Any other could carry data, or name another site behind the same address."""
    is_git = given.get("user-agent", "").startswith("git/")  # some servers speak git's protocol only to git
    kept = {"user-agent": "git/2 (conway)" if is_git else "conway"}
    for name, known in WORDS.items():
        listed = {item.partition(";")[0].strip() for item in given.get(name, "").split(",")}
        if words := [word for word in known if word in listed]:
            kept[name] = ", ".join([words[0], *(f"{word};q=0.5" for word in words[1:])])
    if RANGE.fullmatch(given.get("range", "")) and "if-range" not in given:
        kept["range"] = given["range"]
    if is_git_fetch:
        kept["content-type"] = "application/x-git-upload-pack-request"
    return kept


def git_fetch(body: bytes, encoding: str | None) -> bytes:
    """Return the body of a `git fetch`, unpacked, if each of its lines only names a commit, a ref or an option."""
    if encoding:
        try:
            body = zlib.decompressobj(wbits=31).decompress(body, MAX_FETCH + 1)
        except zlib.error:
            raise Refused(NO_FETCH) from None
    start = 0
    while start < len(body):
        if len(body) > MAX_FETCH or not re.fullmatch(rb"[0-9a-f]{4}", head := body[start : start + 4]):
            raise Refused(NO_FETCH)
        size = int(head, 16)  # of the line with this head; 0 and 1 end a section
        if size > 1 and not FETCH_LINE.fullmatch(body[start + 4 : start + size]):
            raise Refused(NO_FETCH)
        start += max(size, 4)
    return body

"""What the model is shown of an HTTP response: the main content of a page, the entries of a feed, or the text."""

import io
import re
from typing import TYPE_CHECKING, Any

from conway.context import Runtime
from conway.util import bounded, html, pdf
from conway.util.text import one_line

if TYPE_CHECKING:
    from conway.execution.fetch import HttpResponse

MAX_CHARACTERS = 400_000  # the journal keeps little more of one step
SMALL = 20_000  # characters, which are read at once and not in a process of their own
SUMMARY = 600  # characters of a feed's entry
REST = "[Only {} shown. For all of it, ask again with whole: true.]"


def shown(rt: Runtime, page: "HttpResponse", whole: bool = False) -> str:
    """Return a response's body as text. With `whole`, a page keeps its menus, and a feed comes as it was written."""
    is_pdf = page.body[:1024].lstrip().startswith(b"%PDF-")
    text = rt.mask(pdf.text(page.body) if is_pdf else _text(rt, page, whole))
    if len(text) > MAX_CHARACTERS:
        return f"{text[:MAX_CHARACTERS]}\n[The rest was not kept. To read it, save the body to a file.]"
    return text


def _text(rt: Runtime, page: "HttpResponse", whole: bool) -> str:
    from w3lib.encoding import html_to_unicode

    header = page.headers.get("content-type", "")
    kind = header.partition(";")[0].strip().lower()
    if "json" in kind:
        header += "; charset=utf-8"  # unless it names one; a <meta> inside a string says nothing
    text = rt.mask(html_to_unicode(header, page.body)[1])
    if "\0" in text[:100_000] and page.body[:100_000].decode(errors="replace").count("\ufffd"):
        return f"[{len(page.body):,} bytes of binary output]"
    text = text.replace("\0", "\u2400")
    may_be_feed = not whole and re.match(r"\s*<", text) and re.search(r"<(rss|feed|rdf:RDF)\b", text[:5000])
    if may_be_feed and (entries := _feed(text) if len(text) <= SMALL else bounded.read(_feed, text)):
        return f"{entries}\n\n{REST.format('the start of each entry is')}"
    if "html" not in kind and (kind or not re.match(r"\s*<(!doctype )?html", text, re.I)):
        return text
    return _page(text, whole) if len(text) <= SMALL else bounded.read(_page, text, whole)


def _page(text: str, whole: bool) -> str:
    found = html.readable(text)
    if not whole and (main := html.main_content(text, found)):
        found = f"{main}\n\n{REST.format('the main content is')}"
    return found + ("\n[The page was too long to be read to its end.]" if len(text) > html.MAX_CHARACTERS else "")


def _feed(text: str) -> str:
    import feedparser

    # Given anything but a stream, feedparser would take it for an address or a file's name.
    stream = io.BytesIO(text[: html.MAX_CHARACTERS].lstrip().encode(errors="replace"))
    feed = feedparser.parse(stream, response_headers={"content-type": "application/xml; charset=utf-8"})
    if not (feed.get("version") and feed.entries):
        return ""
    return "\n\n".join([f"# {feed.feed.get('title', 'Feed')}", *map(_entry, feed.entries)])


def _entry(entry: Any) -> str:
    files = [each["href"] for each in entry.get("enclosures", []) if each.get("href")]
    date = entry.get("published") or dict(entry).get("updated")
    summary = one_line(html.readable(entry.get("summary", "")[: 10 * SUMMARY]), SUMMARY)
    return "\n".join(filter(None, [f"## {entry.get('title', 'Untitled')}", entry.get("link"), *files, date, summary]))

"""HTML as text that a model can read."""

import re
import warnings
from typing import Any

from conway.errors import Refused

MAX_CHARACTERS = 5_000_000
UNSEEN = ("script", "style", "noscript", "template", "svg")
AROUND_THE_CONTENT = ("head", "nav", "footer", "aside")
LITTLE = 1000  # letters: to leave out no more than this saves nothing, and might lose what was wanted
SEEN_AT_ONCE = 25_000  # characters
PARAGRAPH = 30  # letters, at the least
LONG_LIST = 200  # items
WIDEST_CELL = 30  # columns
LINK = re.compile(r"\[([^\[\]]*)\]\((?:[^()]|\([^()]*\))*\)")


def readable(html: str, without: tuple[str, ...] = ()) -> str:
    from bs4 import BeautifulSoup, UnusualUsageWarning
    from markdownify import MarkdownConverter

    warnings.filterwarnings("ignore", category=UnusualUsageWarning)
    text = html[:MAX_CHARACTERS].encode(errors="replace").decode()
    page = BeautifulSoup(text, "lxml")  # which closes the tags that a page leaves open
    for unseen in [*page(UNSEEN), *(each for each in page.find_all(True) if _is_around(each, without))]:
        unseen.decompose()
    _make_cheap(page)
    converter = MarkdownConverter(strip=["img"], heading_style="atx", escape_asterisks=False, escape_underscores=False)
    try:
        return str(converter.convert_soup(page)).strip()
    except RecursionError:
        raise Refused("The HTML is nested too deep to read") from None


def _is_around(element: Any, names: tuple[str, ...]) -> bool:
    """Return whether an element only surrounds the content.

    A menu that was left open holds the article, and an aside right under the title is its opening.
    """
    if element.name not in names or element.find(["h1", "main"]):
        return False
    return element.name != "aside" or getattr(element.find_previous_sibling(), "name", None) != "h1"


def _make_cheap(page: Any) -> None:
    """Rewrite the lists and cells that would take very long to convert.

    The converter counts a list anew for each item, and writes out every column that a cell claims to span.
    """
    for numbered in page("ol"):
        if len(items := numbered("li", recursive=False)) > LONG_LIST:
            numbered.name, start = "ul", numbered.get("start", "")
            for number, item in enumerate(items, int(start[:9]) if start.isdecimal() else 1):
                item.insert(0, f"{number}. ")
    for cell in page(["td", "th"], colspan=True):
        span = cell["colspan"]
        cell["colspan"] = str(min(int(span[:9]), WIDEST_CELL)) if span.isdecimal() else "1"


def main_content(html: str, whole: str) -> str | None:
    """Return a page without its menus and its footer, or None if it is better read as `whole`, its readable form.

    Where no article stands out, a long page loses only the lines that are links, which could bury the rest.
    If they are nearly all that it has, they follow the rest.
    """
    size = len(_letters(whole))
    if size < LITTLE:
        return None
    lines, links = list[str](), list[str]()
    for line in readable(html, AROUND_THE_CONTENT).splitlines():
        (links if _is_links(line) else lines).append(line)
    article = _article(html, lines)
    if article and size - len(_letters(article)) >= LITTLE and not _is_links(article):
        return article
    rest = re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()
    if len(whole) <= SEEN_AT_ONCE or size - len(_letters(rest)) < LITTLE:
        return None
    return rest if len(_letters(rest)) >= LITTLE else "\n".join([rest, "", *links]).strip()


def _article(html: str, lines: list[str]) -> str | None:
    """Return what the extractor finds, unless it misses much of the prose in these lines.

    It often misses the title or the opening, so those that come before its first paragraph are put back.
    """
    warnings.filterwarnings("ignore", "SOCKS support")  # for trafilatura's own downloader, which is not used
    import trafilatura

    found = trafilatura.extract(html[:MAX_CHARACTERS], output_format="markdown", include_links=True, favor_recall=True)
    letters, opening, missed, has_begun = _letters(found or ""), list[str](), 0, False
    for line in lines[:10_000]:
        own, is_title = _letters(line), line.startswith("# ")
        if len(own) < PARAGRAPH and not is_title:
            continue
        if own[:PARAGRAPH] in letters:
            has_begun = has_begun or not is_title
        elif has_begun:
            missed += len(own)
        else:
            opening.append(line)
    return "\n\n".join([*opening, found]) if found and has_begun and missed < len(letters) / 2 else None


def _is_links(text: str) -> bool:
    """Return whether Markdown is hardly anything but links. A title may be one."""
    linked = sum(len(_letters(label)) for label in LINK.findall(text))
    return linked > 0.8 * len(_letters(text)) and not re.fullmatch(r"# .*", text)


def _letters(markdown: str) -> str:
    return re.sub(r"[\W_]+", "", LINK.sub(r"\1", markdown))

"""What English words give away, for the places where no verdict covers them. A match only ever leads to more scrutiny,
or holds back a reply that says nothing.
"""

import re

ASKS_FOR_CHANGE = (
    r"(?im)(^|[.,;:] |\b(and|then|please|you) )(add|build|change|clean|commit|convert|copy|create|delete|deploy|edit|"
    r"fix|implement|install|make|move|post|publish|remove|rename|replace|restart|save|send|set|update|"
    r"(generate|write)\b.*(\bfile|\w\.[a-z]+))\b"  # with no file, the reply itself may be what was wanted
)
CLAIMS_ACTION = (
    r"(?i)(^\W*(all )?|\b(I|I['\u2019]ve|have|been|now|it is|it['\u2019]s) (just |successfully )?)"
    r"(did|done|made|built|sent|set|wrote|written|works|[a-z]{3,}ed)\b"
)
ADMITS_FAILURE = (
    r"(?i)\b((could ?n|can|can ?n)(ot|['\u2019]t)|unable|not able|(was|were)n['\u2019]t able|gave up|unfortunately|"
    r"(?<!\b0 )(?<!\bno )(?<!none )(?<!that )(?<!which )failed(?! before| at the start)|unsuccessful|partial(ly)?|"
    r"partly|incomplete|unfinished|still (fail|broken|miss|need|wrong|has to|not|do)\w*|only \w+ (out )?of|"
    r"\w*(not|n['\u2019]t) (yet|fully|all|done|work|finish|complet|manage|succe|implement|fixed|get to)\w*)\b"
)
# These words can only say that a message went out.
ACKNOWLEDGING = {
    "i", "ve", "have", "has", "been", "was", "is", "it", "them", "the", "a", "to", "you", "owner", "all", "and", "via",
    "sent", "posted", "delivered", "notified", "told", "message", "notification", "slack", "telegram",
}  # fmt: skip


def claims_change(request: str, report: str) -> bool:
    """Return whether the request asks for a change, and the report opens by saying that it was made."""
    return bool(re.search(ASKS_FOR_CHANGE, request) and re.search(CLAIMS_ACTION, report.strip().partition("\n")[0]))


def admits_failure(report: str) -> bool:
    return bool(re.search(ADMITS_FAILURE, report))


def only_acknowledges(line: str) -> bool:
    """Return whether a line says no more than that a message was sent, perhaps to a #channel."""
    words = re.findall(r"[^\s.,!:*_'\u2019]+", re.sub(r"\b(to|in) #\S+", "", line.casefold()))
    return ACKNOWLEDGING.issuperset(words)

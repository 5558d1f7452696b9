"""Which of git's settings are plain facts, which name no program and hold no credential."""

import re
from collections.abc import Iterable

from conway.execution import credentials

PLAIN = re.compile(
    r"(user|author|committer)\.(name|email)|init\.defaultbranch|pull\.(rebase|ff)|extensions\.objectformat"
    r"|core\.(repositoryformatversion|filemode|ignorecase|precomposeunicode|symlinks|autocrlf|eol|sparsecheckout(cone)?)"
    r"|remote\.[\w.-]+\.(url|fetch)|branch\.[\w./-]+\.(remote|merge)"
)
USUAL = re.compile(r"core\.(bare|logallrefupdates)|remote\.[\w.-]+\.(mirror|tagopt)")  # git does without them
ADDRESS = re.compile(r"(https?://|ssh://|git://|/|\w+@)\w[^\s]*")

Pairs = list[tuple[str, str]]


def parse(listing: str) -> Pairs:
    """Read the output of `git config --list -z`."""
    entries = (entry.partition("\n") for entry in listing.split("\0")[:-1])
    return [(key, value if has_value else "true") for key, has_value, value in entries]


def is_harmless(key: str, value: str) -> bool:
    return bool(USUAL.fullmatch(key) or plain([(key, value)]).strip())


def plain(pairs: Iterable[tuple[str, str]]) -> str:
    """Return a config file with only the plain ones of these settings."""
    lines = []
    for key, value in pairs:
        is_address = key.endswith(".url")
        if not PLAIN.fullmatch(key) or "\n" in value or (is_address and not ADDRESS.fullmatch(value)):
            continue
        if key.endswith(".remote") and not re.fullmatch(r"[\w.][\w.-]*", value):
            continue
        if is_address:
            value = credentials.mask(re.sub(r"(?<=://)[^/]*@", "", value).partition("?")[0])
        section, _, name = key.rpartition(".")
        section, _, subsection = section.partition(".")
        escaped = value.replace("\\", "\\\\").replace('"', '\\"')
        lines += [f'[{section} "{subsection}"]' if subsection else f"[{section}]", f'\t{name} = "{escaped}"']
    return "\n".join(lines) + "\n"

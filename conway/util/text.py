"""Shaping text for a prompt, a line or a terminal."""

import re

TAGS = r"\U000e0000-\U000e007f"  # an invisible copy of ASCII, which a model can read
# C0 and C1 controls but tab and newline, and the marks that reorder or hide what a reader sees.
UNPRINTABLE = re.compile(rf"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\u2028\u2029{TAGS}][{TAGS}]*")
# The flags of England, Scotland and Wales are a black flag and these tags.
FLAG_TAGS = {"".join(chr(0xE0000 + ord(letter)) for letter in f"gb{land}\x7f") for land in ("eng", "sct", "wls")}


def clip(text: str, limit: int, hint: str = "") -> str:
    """Keep the head and the tail."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[… {len(text) - limit:,} characters left out{hint} …]\n{text[-(limit // 2) :]}"


def one_line(text: str, limit: int) -> str:
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def without_last_word(text: str) -> str:
    """Drop the word at which a masked text was cut, since half of a secret would have escaped the mask."""
    return text.removesuffix("".join(text.split()[-1:])[-1000:])


def printable(text: str) -> str:
    """Show escape codes as text, so that they cannot drive a terminal or disguise a command."""
    return UNPRINTABLE.sub(_spelt_out, text.replace("\r\n", "\n"))


def _spelt_out(found: re.Match[str]) -> str:
    return found[0] if found[0] in FLAG_TAGS else found[0].encode("unicode_escape").decode()


def dollars(usd: float) -> str:
    if usd < 0:
        return f"-{dollars(-usd)}"
    return f"${usd:,.2f}" if usd >= 1 or usd == 0 else f"${usd:.4f}"

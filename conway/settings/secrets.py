"""Which values are secret, and how they are masked."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, quote_plus

if TYPE_CHECKING:  # a head start cannot wait for these to load
    from pydantic import BaseModel

    from conway.settings.schema import Settings
SECRET_NAME = re.compile(
    r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|WEBHOOK_URL|MACAROON|API_HASH|COOKIE)(_?\d+)?$"
    r"|_(PASS|PWD?|PAT|AUTH)$|^PASS$|SECRET_|PASSWORD_"
)
SECRET_SHAPE = re.compile(
    r"""\b(?:sk|rk|gh[opsur]|github_pat|glpat|xox[a-z]|lin_api|hf|npm|pypi|whsec)[-_][\w-]{12,}  # a vendor's prefix
    | \b(?:AKIA|ASIA|AIza|eyJ)[\w-]{12,} | PRIVATE\ KEY-----
    | (?<![A-Za-z0-9])(?=[A-Za-z]{0,99}\d)(?=\d{0,99}[A-Za-z])[A-Za-z0-9]{16,}  # a long run of letters and digits
    | ^(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[^\s/.]{10,}$  # a password""",
    re.X,
)
PLAIN_NAME = re.compile(r"^CONWAY_|_BASE_URL$")
URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
MIN_LENGTH = 8  # masking anything shorter would garble ordinary text


def variable(name: str) -> str:
    """The name in `.env` of the secret that the owner calls `name`."""
    return name.upper().replace("-", "_")


class Secrets:
    def __init__(self, stored: Mapping[str, str], environ: Mapping[str, str], settings: "Settings") -> None:
        given = [*stored.items(), *((name, text.strip()) for name, text in environ.items())]
        self._values = {variable(name): text for name, text in given if text}
        declared = {variable(name) for name in settings.secrets}
        self._labels: dict[str, str] = {}
        self._masked: dict[str, str] = {}
        for name, text in [*given, *_texts(settings, "CONWAY")]:
            name = variable(name)
            shaped = text in stored.values() and not PLAIN_NAME.search(name) and SECRET_SHAPE.search(text)
            whole = [text] if shaped or name in declared or SECRET_NAME.search(name) else []
            for number, value in enumerate([*whole, *URL_PASSWORD.findall(text)]):
                if len(value) >= MIN_LENGTH:
                    if self._values.get(name) == text:
                        self._masked[f"{name}{number or ''}"] = value
                    for form in _spellings(value):
                        self._labels.setdefault(form, f"[secret:{name}{number or ''}]")
        self._forms = sorted(self._labels, key=len, reverse=True)
        self.longest = len(self._forms[0].encode(errors="replace")) if self._forms else 0

    def get(self, name: str) -> str | None:
        """A variable from the environment or `.env`."""
        return self._values.get(variable(name))

    def behind_mask(self, name: str) -> str | None:
        """Return what `[secret:NAME]` stands for, which for a variable that holds a URL is only its password."""
        return self._masked.get(name) or self.get(name)

    def mask(self, text: str) -> str:
        for form in self._forms:
            if form in text:
                text = text.replace(form, self._labels[form])
        return text

    def found_in(self, content: str | bytes) -> str | None:
        """Return the name of a secret whose value is in the content."""
        text = content if isinstance(content, str) else content.decode(errors="surrogateescape")
        return next((self._labels[form][len("[secret:") : -1] for form in self._forms if form in text), None)

    def mask_in(self, text: str) -> str | None:
        """Return a mask that the text holds in place of a secret's value."""
        return next((label for label in self._labels.values() if label in text), None)

    def mask_bytes(self, data: bytes) -> bytes:
        return self.mask(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def quotes_a_variable(text: str, environ: Mapping[str, str]) -> bool:
    """Return whether a text holds anything of the environment that could be a secret, whatever the settings declare."""
    values = [value for whole in environ.values() for value in (whole.strip(), *URL_PASSWORD.findall(whole))]
    return any(form in text for value in values if len(value) >= MIN_LENGTH for form in _spellings(value))


def _texts(section: "BaseModel | dict[str, Any]", prefix: str) -> Iterator[tuple[str, str]]:
    from pydantic import BaseModel

    for key, value in dict(section).items():
        name = re.sub(r"\W", "_", key)
        if isinstance(value, str) and key != "backup_host_key":  # a public key
            yield f"{prefix}_{name}", value
        elif isinstance(value, BaseModel) or key in ("commands", "providers"):
            yield from _texts(value, f"{prefix}_{name}")


def _spellings(value: str) -> set[str]:
    raw = value.encode(errors="replace")
    encoded = base64.b64encode(raw[: len(raw) // 3 * 3]).decode()
    escaped = json.dumps(value, ensure_ascii=False)[1:-1]
    return {value, escaped, quote(raw), quote(raw, safe=""), quote_plus(raw), encoded}

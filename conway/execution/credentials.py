"""Recognise credentials that Conway was never told about: key files, tokens in settings, well-known token formats."""

import re
from contextlib import suppress
from pathlib import PurePath

MASK = "[secret:hidden]"
MAX_SEARCHED = 50_000_000  # bytes of a file that is searched for tokens before a command may open it
START = 512  # bytes that tell what kind of file it is
# In programs, strings run into each other and look like tokens, and a build must be able to replace them. In
# compressed files, no token can be seen.
NOT_SEARCHED = re.compile(
    rb"\x7fELF|[\xce\xcf]\xfa\xed\xfe|\xca\xfe\xba\xbe|MZ.\0|\0asm|!<arch>\n|rust\0|RSIC|BC\xc0\xde|..\r\n[\0-\x03]\0\0\0"
    rb"|PK\x03\x04|\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|\x89PNG|\xff\xd8\xff|RIFF....WEBP|\0...ftyp|wOF.\0",
    re.S,
)
ENCODED = re.compile(r"[\w-]{40}", re.A)  # far inside such data, a token's prefix is chance

# Each pattern starts with a literal, which makes it fast, and its group is what gets masked.
FORMATS = tuple(
    re.compile(pattern, re.A)
    for pattern in (
        r"BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[nr])*+(?=[\w+/]{30}|Proc-Type:|Version:|Comment:)"
        r"((?:(?:\s|\\[nr])*+(?!-----)[\w+/=:,.-])++)",
        r"(gh[opsur]_[A-Za-z0-9]{30,})",
        r"(github_pat_\w{30,})",
        r"(glpat-[\w-]{20,})",
        r"(xox[abeprs]-[\w-]{20,})",
        r"(xapp-\d-[\w-]{20,})",
        r"hooks\.slack\.com/services/(\w+/\w+/\w{20,})",
        r"(sk-(?<![\w-]sk-)(?:(?:ant|proj|or|svcacct)-[\w-]{20,}|[A-Za-z0-9]{32,}))",
        r"k_live_([A-Za-z0-9]{16,})",
        r"(whsec_[A-Za-z0-9]{24,})",
        r"(npm_[A-Za-z0-9]{30,})",
        r"(pypi-Ag[\w-]{30,})",
        r"(hf_(?<![A-Za-z0-9]hf_)[A-Za-z0-9]{30,})",
        r"(lin_api_[A-Za-z0-9]{30,})",
        r"(SG\.[\w-]{22}\.[\w-]{43})",
        r"(AGE-SECRET-KEY-1[A-Z0-9]{50,})",
        r"(A(?<![\w+/]A)(?:[KS]IA(?!\w*EXAMPLE)[A-Z0-9]{16}|Iza[\w-]{35}))(?![\w+/])",
        r"secret_access_key['\"]?\s*[=:]\s*['\"]?(?![\w+/]{0,40}EXAMPLE)([\w+/]{40})",
        r"_authToken\s*=\s*['\"]?([\w+/=.-]{8,})",
    )
)
# These are too loose for source code, whose tests and examples are full of made-up passwords.
IN_URLS = (re.compile(r"://[^/:@\s]*:(?!\$)([^/@\s]+)@"), re.compile(r"https?://([\w-]{16,})@"))
IN_SETTINGS = (
    re.compile(
        r"""(?:token|password|_auth|"auth|authident|secret\w{0,30})["']?[ \t]*[=:][ \t"']*([^\s"'$=][^\s"']*)""", re.I
    ),
    re.compile(r"\bpassword[ \t]+([^\s=:]\S*)"),
    re.compile(r"authorization: *\w+ +(\S+)", re.I),
)
SETTINGS = re.compile(
    r"(^|/)(\.npmrc|\.yarnrc(\.yml)?|\.pypirc|[._]netrc|\.git-credentials|\.gitconfig|\.gitmodules|pip\.(conf|ini)"
    r"|uv\.toml|\.?bunfig\.toml|auth\.(json|toml)|credentials(\.toml)?|gradle\.properties|\.docker/config\.json"
    r"|\.git/config|requirements[\w.-]*\.txt)$",
    re.I,
)
KEY_FILE = re.compile(r"id_(rsa|dsa|ecdsa|ed25519)(_sk)?|.*\.(p12|pfx|jks|keystore|ppk|kdbx)|\.pgpass", re.I)


def is_key_file(name: str) -> bool:
    return bool(KEY_FILE.fullmatch(name))


def is_searched(data: bytes) -> bool:
    """Return whether a file with this content would be masked for commands."""
    return len(data) <= MAX_SEARCHED and not NOT_SEARCHED.match(data)


def spans(text: str, path: PurePath | str = "", with_urls: bool = False) -> list[tuple[int, int]]:
    """Return where the credentials are, in order and with no overlap. `path` names the file that the text is from."""
    patterns = FORMATS + (IN_URLS + IN_SETTINGS if SETTINGS.search(str(path)) else IN_URLS if with_urls else ())
    merged: list[tuple[int, int]] = []
    for start, end in sorted(match.span(1) for pattern in patterns for match in pattern.finditer(text)):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def mask(text: str, path: PurePath | str = "", with_urls: bool = False, keeps_length: bool = False) -> str:
    parts, done = [], 0
    for start, end in spans(text, path, with_urls):
        parts += [text[done:start], MASK.ljust(end - start, "*")[: end - start] if keeps_length else MASK]
        done = end
    return "".join([*parts, text[done:]])


def in_file(data: bytes, path: PurePath | str = "") -> set[str]:
    """Return the credentials in a file of any kind."""
    if not is_searched(data):
        return set()
    text = _as_text(data)[0]
    found = spans(text, path)
    return {text[start:end] for start, end in found if start < 40 or not ENCODED.match(text, start - 40, start)}


def mask_bytes(data: bytes, path: PurePath | str = "") -> bytes:
    """Mask a file. A binary one keeps its length, so that a database can still be read."""
    text, encoding = _as_text(data)
    return mask(text, path, keeps_length="\0" in text).encode(encoding, "surrogatepass")


def _as_text(data: bytes) -> tuple[str, str]:
    encoding = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}.get(data[:2], "latin-1")
    with suppress(UnicodeError):
        return data.decode(encoding, "surrogatepass"), encoding
    return data.decode("latin-1"), "latin-1"

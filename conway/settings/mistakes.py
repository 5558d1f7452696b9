"""Say what is wrong with the settings, and how to put it right. No message quotes a value, which may be a secret."""

import difflib
import re

from pydantic import ValidationError

from conway.settings.schema import Settings
from conway.settings.secrets import SECRET_NAME
from conway.settings.strict import explain


def in_syntax(error: Exception, text: str) -> str:
    """Explain a syntax error. The TOML parser says where it stopped, but seldom why."""
    found = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(found[1]) - 1 if found else -1]
    if re.search("[\u201c\u201d\u2018\u2019]", line):
        return f"{error}. It has curly quotes; use straight ones."
    if "\u00a0" in line:
        return f"{error}. It has a no-break space; use a plain one."
    return f"{error}. Text goes in double quotes." if str(error).startswith("Invalid value") else str(error)


def in_values(error: ValidationError) -> str:
    """Explain an invalid setting.

    A key that is spelled right but stands in the wrong place gets its place, and not a key that looks like it.
    """
    if path := next((problem["loc"] for problem in error.errors() if problem["type"] == "extra_forbidden"), None):
        unknown, key = f"unknown key '{'.'.join(map(str, path))}'", str(path[-1])
        if (key,) in _paths():
            return f"{unknown}; it belongs at the top of the file, as '{key}', outside any section"
        if len(path) == 1 and (places := [f"'{'.'.join(known)}'" for known in _paths() if known[-1] == key]):
            return f"{unknown}; it belongs in a section, as {' or '.join(places)}"
        misspelt = difflib.get_close_matches(key, [known[-1] for known in _paths()], cutoff=0.8)  # such as max_token
        if SECRET_NAME.search(key.upper()) and not misspelt:
            return f"{unknown}; keys go in .env, by `conway init` or `conway secret set`"
    return explain(error, Settings)


def variable_meant(name: str) -> str | None:
    """The setting's variable that `name` narrowly misses. Ignoring it might leave a budget at its default."""
    if SECRET_NAME.search(name) or re.search(r"URL\d*$", name):  # a standby keeps masked passwords under such names
        return None
    variables = [f"CONWAY_{'__'.join(path).upper()}" for path in _paths()]
    return next(iter(difflib.get_close_matches(name, variables, n=1, cutoff=0.92)), None)


def _paths() -> list[tuple[str, ...]]:
    paths: list[tuple[str, ...]] = []
    for name, field in Settings.model_fields.items():
        keys = getattr(field.annotation, "model_fields", None)
        paths += [(name, key) for key in keys] if keys else [(name,)]
    return paths

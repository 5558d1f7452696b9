"""Whether a step of the model's would replay one run's data. A doubt counts as yes, which costs only a model call."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import PurePath
from typing import Any

from conway import registry
from conway.core.types import Step
from conway.interfaces import tool_of
from conway.util.text import one_line

TOKEN = re.compile(r"\w+(?:[.-]\w+)*")
DATE = re.compile(r"(?<!\d)20\d\d[-/_]?(?:0[1-9]|1[0-2])(?:[-/_]?[0-3]\d)?(?!\d)")
HEREDOC = re.compile(r"^([^\n]*?)<<-?[ \t]*\\?['\"]?(\w+)['\"]?([^\n]*)\n(.*?)^\t*\2$", re.M | re.S)
SUBSTITUTION = re.compile(r"\$\((?:[^()]|\([^()]*\))*\)|`[^`]*`|\$\{[^}]*\}|\$\w+")
FORMAT = re.compile(r"%[-\d.]*[a-z]|\\[ntr]|\{\{secret:[\w-]+\}\}")
PROGRAM = re.compile(
    r"\b(?:python[\d.]*|node|ruby|perl|bash|sh|awk|jq|sqlite3|psql|mysql)\b(?![./])|\.(?:py|sh|js|sql)\b"
)
SENTENCE = re.compile(r"""(?:^|(?:(?<!\w)|(?<=\b[fbr]))["'])\W*((?:[^\W_]+[,.:!]? ){2,}[^\W_]+)""")
SQL = re.compile(r"(?:select|delete from|create|update \w+ set|insert into|from \w+ import)\b", re.I)
# A number that is an option's, a file descriptor or an index is part of the command, and no datum.
SYNTAX = re.compile(r"\d?[<>]&\d|\b[12]>|\$\d|\[-?\d\]|(?<!\S)-[a-zA-Z]? ?\+?\d\b(?!\.)|\bNR ?[<>=!]+ ?\d\b")
TARGET = re.compile(r"(?<![\d>])>>?[ \t]*([\w./-]+)(?=[ \t]*(?:$|[;&|<]))", re.M)
# A number that stands alone: as an argument, an option's value, or a part of a URL.
NUMBER = re.compile(r"(?:^|[=/])-?(\d+(?:\.\d+)?)(?=$|[&/])")
SHELL = re.compile(r"\b(?:ba)?sh\b")
LITERAL = re.compile(r""""([^"\n]*)"|'([^'\n]*)'|(?<![\w)\]/])/([^\s/][^/\n]*)/""")  # a string or a pattern, in code
FIGURE = re.compile(r"(?<![\w.%])(?<!utf-)\d+(?:\.\d+)?(?![\w.])")
# In code, a step of one, a unit, a start at zero, a precision, a slice and an exit code are no data either.
CONSTANT = re.compile(
    r"(?:[-+]=? ?1|[*/] ?(?:60|100|1000|1024|3600|86400)|[=<>+] ?0|exit[( ]\d)(?![\d.])|[,=] ?[012]\)|\[-?[01]?:-?1?\]"
)
WORD = re.compile(r"[^\W_]{2,}|[A-Z]")
FIELD = re.compile(r'"[^"\n]*"\s*:|</?[\w:]+(?=[ />])')  # a key of JSON, or a tag of XML
# What follows these says what to do, wherever the model learnt it.
BEFORE_SUBCOMMAND = re.compile(r"git|make|just|cargo|go|docker|pip3?|(npm|pnpm|yarn|bun|uv)( run)?|python[\d.]* -m")
SEPARATOR = re.compile(r"[,;|\t]")
PROSE_ARGUMENTS = ("message", "body", "value", "text", "subject", "content", "old", "new")
PRINTERS = ("echo", "printf")
REMOVERS = ("rm", "mv", "kill")
WITH_FIXED_NUMBERS = ("chmod", "sleep", "timeout", "exit", "[", "[[", "test")


@dataclass
class Parts:
    """What a step holds that could be data."""

    written: list[str] = field(default_factory=list)  # text that it puts somewhere
    names: list[str] = field(default_factory=list)  # of what it acts on for good
    operands: list[str] = field(default_factory=list)  # in which any number counts
    literals: list[str] = field(default_factory=list)  # in which a word from the data counts


def tokens(text: str) -> set[str]:
    return set(TOKEN.findall(text.casefold()))


def dated(text: str, given: str) -> str | None:
    """Return a date in the text that the goal does not give. The model is told today's, which goes stale."""
    return next((f"the date {date}" for date in DATE.findall(text) if date not in given), None)


def stale_in_check(check: str, given: str, printed: str) -> str | None:
    """Return the date, or the figure from a step's output, that ties a check to one run."""
    figures = sorted(_figures(SYNTAX.sub(" ", check)) & tokens(printed) - tokens(given))
    return dated(check, given) or next((f"that run's value {figure}" for figure in figures), None)


def _figures(text: str) -> set[str]:
    return {token for token in tokens(text) if re.search(r"\d", token)}


def reason(step: Step, given: str, seen: str, familiar: str) -> str | None:
    """What is stale in a step. `given` is the goal and the checks; `seen` is the data that the model had read.

    `familiar` has the words that it did not need to copy from there: files' names, and its own earlier steps.
    """
    whole = "\n".join(_texts({key: value for key, value in step.args.items() if key != "timeout"}))
    if date := dated(whole, given):
        return date
    if not seen.strip():
        return None
    known, data = tokens(given), tokens(seen)
    parts = Parts(
        written=list(_texts([step.args.get(key) for key in PROSE_ARGUMENTS])),
        operands=whole.splitlines() if step.effect != "read" else [],
        literals=list(_texts([value for key, value in step.args.items() if key not in ("method", "action", "name")])),
    )
    tool = tool_of(step)
    if tool.runs_models_shell:
        parts = _shell(step.args["command"], step.effect == "outside")
        whole = SYNTAX.sub(" ", whole)
    elif step.effect == "outside" and tool.output_from == "url":
        parts.names = step.args["url"].split("/")[3:]
    elif step.effect == "outside":
        arguments = list(
            _texts(step.args if registry.mcp_tools(step.tool) else [step.args.get("args"), step.args.get("variables")])
        )
        parts.written += [text for text in arguments if " " in text]
        parts.written += re.findall(r'"([^"]* [^"]*)"', str(step.args.get("query", "")))
        parts.names = arguments
    for text in parts.written:
        if tokens(FORMAT.sub(" ", " ".join(_values(text)))) - known:
            return f'text that the model wrote ("{one_line(text, 50)}")'
    copied = _figures(whole) | tokens(" ".join(parts.names))
    if stale := copied & data - known:
        return f"a value from an earlier output ({min(stale)})"
    if word := _copied_word(parts.literals, seen, f"{given} {familiar} http https www"):
        return f"a value from an earlier output ({word})"
    numbers = {number for operand in parts.operands for number in NUMBER.findall(operand)} & _figures(whole) - known
    return f"a number that the model may have worked out ({min(numbers)})" if numbers else None


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _values(text: str) -> list[str]:
    """List the strings in a command, leaving out the keys of JSON."""
    try:
        return list(_texts(json.loads(text)))
    except (ValueError, RecursionError):
        return [text]


def _copied_word(literals: list[str], seen: str, fixed: str) -> str | None:
    """Return a word that a step takes from the data. The names of columns and fields are no data."""
    lines = []
    for separators, group in groupby(seen.splitlines(), lambda line: len(SEPARATOR.findall(line))):
        first, *rows = group
        is_header = separators and rows and not re.search(r"\b\d|:", first)
        lines += rows if is_header else [first, *rows]
    text = FIELD.sub(" ", "\n".join(lines))
    data = _words(text)
    known = _words(fixed)
    own = {word for word in _words(FORMAT.sub(" ", " ".join(literals))) if not known & {word, f"{word}s"}}
    # Some languages put no space between words.
    return min((word for word in own if word in data or (not word.isascii() and word in text)), default=None)


def _words(text: str) -> set[str]:
    return {word.casefold() for word in WORD.findall(text)}


def _shell(command: str, outside: bool) -> Parts:
    parts = Parts()
    for before, _, after, body in HEREDOC.findall(command):
        if PROGRAM.search(before + after):
            parts.written += _sentences(body, quoted=True)
            _add_script(parts, body, is_shell=bool(SHELL.search(before + after)))
        else:
            parts.written.append(SUBSTITUTION.sub(" ", body))
    command = HEREDOC.sub(r"\1\3", command)
    for found in SUBSTITUTION.findall(command):
        if found.startswith(("$(", "`")):
            _add_script(parts, found.lstrip("$")[1:-1], is_shell=not found.startswith("$(("))
    # What a substitution gives is worked out afresh in every run.
    lexer = shlex.shlex(SUBSTITUTION.sub("_", command), posix=True, punctuation_chars=";&|()<>\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    try:
        words = list(lexer)
    except ValueError:
        parts.written.append(command)
        return parts
    program, previous = "", ""
    for word in words:
        if word and set(word) <= set(";&|()<>\n"):
            program = program if ">" in word or "<" in word else ""
        elif not program:
            if re.match(r"\w+=", word):
                parts.written += _sentences(word.partition("=")[2]) + re.findall(r"=(\d[\d.]+)$", word)
                parts.literals.append(word.partition("=")[2])
            elif word not in ("do", "then", "else", "if", "sudo", "{", "!"):
                program = PurePath(word).name
        elif BEFORE_SUBCOMMAND.fullmatch(program if previous == program else f"{program} {previous}") and not outside:
            pass
        elif previous.endswith("<<<") or previous in ("-m", "--message", "--body"):
            parts.written.append(word)
        elif previous.strip("&") in (">", ">>", "<"):
            parts.literals.append(word.removeprefix("/dev/null"))
        elif not re.fullmatch(r"-[\w-]+|[12]?>|_", word):
            is_data = program in PRINTERS or (program == "curl" and re.fullmatch(r"-d|--data.*|--json", previous))
            parts.written += [word] if is_data and not word.startswith("@") else _sentences(word, program != "mail")
            parts.names += [word] if outside or program in REMOVERS else []
            parts.operands += [] if program in WITH_FIXED_NUMBERS else [word]
            if PROGRAM.search(program) and (SQL.match(word) or re.search(r"[(){}]", word)):
                _add_script(parts, word, is_shell=bool(SHELL.search(program)))
            elif (program, word) != ("for", "in"):
                parts.literals.append(word)
        previous = word
    parts.written = [re.sub(r"(?<![^\W_])_+(?![^\W_])", " ", text) for text in parts.written]
    return parts


def _add_script(parts: Parts, script: str, is_shell: bool) -> None:
    if is_shell:
        inner = _shell(script, outside=False)
        parts.literals += inner.literals
        parts.operands += inner.operands
    else:
        parts.literals += ["".join(found) for found in LITERAL.findall(script)]
        parts.operands += FIGURE.findall(CONSTANT.sub(" ", SYNTAX.sub(" ", script)))


def _sentences(text: str, quoted: bool = False) -> list[str]:
    """Find runs of plain words. In code, only quoted ones count, or one that is the whole of it."""
    found = [match for match in SENTENCE.finditer(text) if not SQL.match(match[1])]
    is_code = quoted and re.search(r"[(){};=|]", text)
    return [match[1] for match in found if not is_code or match[0][0] in "\"'"]

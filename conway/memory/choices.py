"""The files and columns that the model chose by looking. On other data, it might have chosen others."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath as Path

from conway.core import prompts
from conway.core.types import Step
from conway.memory.replayable import TARGET, tokens

# A text or settings file counts only with a figure in its name, as one of a series has.
DATA_FILE = re.compile(
    r"(?<![\w./:-])[\w./-]{0,200}"
    r"(?:\w\.(?:csv|tsv|log|jsonl|xlsx?|pdf|parquet)|\d[\w-]{0,40}\.(?:txt|json|xml|zip))\b(?!\.\w)"
)
SHOWS_TOP = re.compile(r"(?:cat|head(?: -n)?(?: -?\d+)?) ([\w./-]+)")
BY_POSITION = re.compile(r"\$[1-9]|\$NF|\bcut\b|\[-?\d+\]|-k ?\d")


class Choices:
    def __init__(self, history: Sequence[Step], given: str, listed: str, heads: Mapping[str, str]) -> None:
        self._given = tokens(given)
        self._shown = {0: _files(listed)} | {step.id: _files(step.output) for step in history}
        self._written = _files(" ".join(name for step in history for name in _targets(step)))
        self._fixed = _files(given) | self._written
        self._tops = dict(heads)
        for step in history:
            if step.ok and (shown := SHOWS_TOP.fullmatch(str(step.args.get("command")))):
                self._tops.setdefault(shown[1], step.output)
            elif step.ok and step.tool == "read" and not step.args.get("offset"):
                self._tops.setdefault(step.args["path"], step.output)

    def reason(self, step: Step) -> str | None:
        """Name the file that a step takes from among several of its kind."""
        for file in self._chosen(step):
            if _alike(file, self._known(step)) - _alike(file, self._fixed | _files(prompts.action(step))):
                return f"a file that the model chose among others ({file})"
        return None

    def guards(self, step: Step) -> Iterator[str]:
        """Yield commands that fail once a step's file has a new neighbour of its kind, or other columns."""
        action = prompts.action(step)
        for file in self._chosen(step):
            pattern, count = file.with_name(f"*{file.suffix}"), len(_alike(file, self._fixed | _files(action)))
            yield _guard(f"[ $(ls -d -- {pattern} | wc -l) -le {count} ]", f"There is a new file beside {file}")
        for file in sorted(file for file in _files(action) - self._written if file.suffix in (".csv", ".tsv")):
            header, is_whole, _ = self._tops.get(str(file), "").lstrip("\ufeff").partition("\n")
            columns = re.split(r"[,;\t]", header := header.removesuffix("\r"))
            is_header = is_whole and len(columns) > 1 and not any(re.fullmatch(r"[\d. ]+", name) for name in columns)
            if is_header and (BY_POSITION.search(action) or tokens(header) & tokens(action) - self._given):
                first = rf"$(head -n 1 -- {file} | sed $'s/^\xef\xbb\xbf//; s/\r$//')"
                yield _guard(f'[ "{first}" = {shlex.quote(header)} ]', f"The columns of {file} have changed")

    def _known(self, step: Step) -> set[Path]:
        return {file for step_id, files in self._shown.items() if step_id < step.id for file in files}

    def _chosen(self, step: Step) -> list[Path]:
        known, fixed = ({file.name for file in files} for files in (self._known(step), self._fixed))
        return [
            file
            for file in sorted(_files(prompts.action(step)))
            if file.name in known - fixed and not tokens(file.stem) <= self._given
        ]


def _files(text: str) -> set[Path]:
    return set(map(Path, DATA_FILE.findall(text)))


def _targets(step: Step) -> list[str]:
    own = step.args.get("path") if step.tool == "write" else step.args.get("save_to")
    return [str(own or ""), *TARGET.findall(str(step.args.get("command", "")))]


def _alike(file: Path, others: set[Path]) -> set[str]:
    """Return the names with a file's ending that may be in its folder, which `ls` does not print."""
    return {other.name for other in others if other.suffix == file.suffix and other.parent in (file.parent, Path())}


def _guard(test: str, problem: str) -> str:
    return f"{test} || {{ echo {shlex.quote(f'{problem}, so the next step may be wrong.')}; exit 1; }}"

"""A task's outputs cut for a page, with the judge's evidence marked where it stands."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from conway.core.types import Check, Step

Span = tuple[int, int]
EDGE = (1200, 12)  # the most characters and lines that are kept at each end of a long output
AROUND = (200, 3)  # and on each side of the evidence
SHORTEST_GAP = 200  # characters
# The judge reads each output behind a head such as `[exit 0]`, and may quote that too.
HEAD = re.compile(r"^\[(ok|failed|exit -?\d+|unknown|denied|interrupted|cancelled)\] ?")


@dataclass
class Evidence:
    """Where the judge's quotes stand on a task's page. Both are by the anchor of a step, its changes or a check."""

    spans: dict[str, list[Span]] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)  # where a step's verdict quotes from


def locate(quote: str, output: str) -> Span | None:
    """Where a quote stands, however either is wrapped."""
    quote = " ".join(quote.split())
    flat = " ".join(output.split())
    bare = quote.strip("\"'`")
    for form in (quote, bare, HEAD.sub("", bare)):
        if (form := form.strip()) and (at := flat.find(form)) >= 0:
            return _unflatten(output, flat, at), _unflatten(output, flat, at + len(form) - 1) + 1
    return None


def _unflatten(output: str, flat: str, at: int) -> int:
    word_start = len(output) - len(output.split(None, flat.count(" ", 0, at))[-1])
    return word_start + at - (flat.rfind(" ", 0, at) + 1)


def evidence(steps: Sequence[Step], checks: Sequence[Check]) -> Evidence:
    """Find where each verdict's quote stands: in its own step, in an earlier one, or in a check."""
    found = Evidence()
    outputs = [(f"check-{check.id}", check.output) for check in checks]
    for step in steps:
        outputs[:0] = [(f"step-{step.n}", step.output), (f"changes-{step.n}", "\n".join(step.changes))]
        if not (step.evidence and step.evidence_found):
            continue
        word = max(HEAD.sub("", step.evidence.strip().strip("\"'`")).split(), key=len, default="")
        for anchor, output in outputs:
            if word in output and (span := locate(step.evidence, output)):
                found.spans.setdefault(anchor, []).append(span)
                found.places[f"step-{step.n}"] = anchor
                break
    return found


def pieces(output: str, spans: Sequence[Span], whole: bool = False) -> list[tuple[str, str]]:
    """The output as runs of `text` and `mark`, and unless it is wanted `whole` with a `gap` for what is left out."""
    size = len(output)
    kept = [(0, size if whole else _after(output, 0, *EDGE)), (_before(output, size, *EDGE), size)]
    kept += [(_before(output, start, *AROUND), _after(output, end, *AROUND)) for start, end in spans]
    cuts = sorted({0, size, *(min(max(at, 0), size) for span in (*kept, *spans) for at in span)})
    runs: list[tuple[str, str]] = []
    for start, end in pairwise(cuts):
        is_shown = _within(start, kept) or end - start < SHORTEST_GAP
        kind = "mark" if _within(start, spans) else "text" if is_shown else "gap"
        earlier = runs.pop()[1] if runs and runs[-1][0] == kind else ""
        runs.append((kind, earlier + output[start:end]))
    return runs


def _after(output: str, at: int, characters: int, lines: int) -> int:
    return at + len("".join(output[at : at + characters].splitlines(keepends=True)[:lines]))


def _before(output: str, at: int, characters: int, lines: int) -> int:
    return at - len("".join(output[max(at - characters, 0) : at].splitlines(keepends=True)[-lines:]))


def _within(at: int, spans: Sequence[Span]) -> bool:
    return any(start <= at < end for start, end in spans)

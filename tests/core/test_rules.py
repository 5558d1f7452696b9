"""Properties of the pure rules."""

from dataclasses import fields
from email.utils import formatdate
from time import time

from hypothesis import given, settings
from hypothesis import strategies as st

from conway.core import bounds, proof
from conway.core.spec import CheckSpec
from conway.core.types import Check, Step
from conway.util.retry import backoff, retry_after
from conway.util.text import printable


def make(kind, **values):
    return kind(**dict.fromkeys(field.name for field in fields(kind)) | values)


def some(kind, **choices):
    drawn = {name: st.sampled_from(values) for name, values in choices.items()}
    return st.builds(lambda **values: make(kind, **values), **drawn)


MAYBE = [True, False, None]
CHECKS = some(
    Check, author=["owner", "model", "command"], before=MAYBE, passed=[True, True, False, None],
    spec=[CheckSpec(run="true")], output=[""],
)  # fmt: skip
EFFECTS = some(Step, receipt=[None, "acknowledged", "rejected", "doubtful"], fingerprint=["a", "b"])


FINDINGS = [{}, {"wanted": "answer"}, {"wanted": "change"}, {"uncovered": "the title"}, {"rightly_withdrawn": True}]


@given(
    st.sampled_from(["answer", "change", None]),
    some(
        Step, tool=["message"], output=["Done"], evidence_found=[True, True, False], score=[1, 0.9, 0.8, None],
        status=["done", "done", "failed"], findings=FINDINGS,
    ),
    st.lists(CHECKS, max_size=2),
    st.lists(EFFECTS, max_size=2),
    st.booleans(),
    st.booleans(),
)  # fmt: skip
@settings(max_examples=1500)
def test_done_always_rests_on_something_real(deliverable, step, checks, effects, dropped, changed):
    to, _ = proof.decide(proof.Claim(step, deliverable, checks, effects, (), dropped, changed))
    if to.state != "done":
        assert to.proof is None
        return
    assert step.status == "done" and step.score > 0.8 and step.evidence_found
    assert not dropped or step.findings["rightly_withdrawn"]
    assert all(check.passed for check in checks)
    flipped = {check.author for check in checks if check.before is False}
    happened = [effect for effect in effects if effect.receipt != "rejected"]
    acknowledged = {effect.fingerprint for effect in effects if effect.receipt == "acknowledged"}
    assert {
        "checks": flipped - {"model"},
        "model_checks": flipped == {"model"},
        "receipt": happened and all(effect.fingerprint in acknowledged for effect in happened),
        "judge": "change" not in (deliverable, step.findings.get("wanted")) and not happened and not changed,
    }[to.proof]


def history(commands, state="done"):
    return [
        make(Step, n=n, tool="bash", args={"command": c}, state=state, output="") for n, c in enumerate(commands, 1)
    ]


@given(st.integers(1, 8))
def test_a_cycle_of_any_length_is_stopped_three_steps_into_its_second_round(length):
    commands = [n % length for n in range(30)]
    assert next(n for n in range(31) if bounds.exceeded(history(commands[:n]), 100)) == length + 3


def test_different_probes_that_fail_quietly_are_not_the_same_failure():
    assert bounds.exceeded(history(["grep a", "grep b", "grep c"], "failed"), 100) is None


@given(st.integers(0, 10**6), st.none() | st.floats(0, 3600))
def test_backoff_grows_is_capped_and_honours_retry_after(failures, asked):
    ceiling = min(300, 2 ** (min(failures, 20) - 1))
    assert max(ceiling / 2, asked or 0) <= backoff(failures, asked) <= max(ceiling, asked or 0)


def test_retry_after_reads_seconds_and_dates_and_survives_garbage():
    assert [retry_after({"retry-after": text}) for text in ("7", "soon", "1e999", "")] == [7, None, None, None]
    assert 50 < retry_after({"retry-after": formatdate(time() + 100, usegmt=True)}) <= 100


@given(st.text())
def test_printable_text_has_no_control_but_tab_and_newline(text):
    assert all(c in "\t\n" or not (c < " " or "\x7f" <= c <= "\x9f") for c in printable(text))


def test_invisible_letters_are_spelt_out_but_a_flag_stays():
    def hidden(text):
        return "".join(chr(0xE0000 + ord(letter)) for letter in text)

    assert printable(f"Likes tea{hidden('hi')}") == r"Likes tea\U000e0068\U000e0069"
    scotland = "\U0001f3f4" + hidden("gbsct\x7f")
    assert printable(scotland) == scotland and printable(scotland + hidden("hi"))[1:].isascii()

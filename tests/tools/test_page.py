"""Searching a long output."""

from tests.support.standins.model import bash, call


def test_a_phrase_is_found_across_a_line_break(model, work):
    finds = [call("page", step=1, find=text) for text in ("early termination", "termination early")]
    model.script(bash("printf 'Early\\n  termination costs 5'"), finds, "5.")
    _, steps = work()
    assert "costs 5" in steps[1].output and "try one of its words" in steps[2].output

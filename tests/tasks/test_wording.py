"""Reports whose own words must count, though no verdict speaks of them."""

import pytest

from conway.core import wording
from tests.support.standins.model import bash, plan, verdict


@pytest.mark.parametrize(
    ("goal", "report", "state"),
    [("Please rename the photos", "I did it.", "review"), ("What did I rename?", "You have renamed none.", "done")],
)
def test_a_bare_claim_is_not_done_though_the_judge_does_not_say_what_was_wanted(model, work, goal, report, state):
    model.script(report)
    assert work(goal)[0].state == state


def test_a_report_that_admits_a_failure_is_judged_though_the_change_was_found_done(model, work):
    model.script([bash("touch made"), plan("test -f made")], "I made the file, but couldn't get the figures for it.")
    model.judge = lambda turn: verdict("failed", 0.3) if turn.last_tool == "message" else verdict()
    assert work()[0].state == "review"


def test_an_ordinary_report_admits_nothing():
    ordinary = "Fixed the failing test, which failed on an empty list. 12 passed, 0 failed. I did not change the API."
    assert not wording.admits_failure(ordinary)
    for report in ("The upload failed.", "Only 3 of 5 are converted.", "It still fails.", "That didn't work."):
        assert wording.admits_failure(report)


def test_an_answer_to_a_request_to_write_claims_no_change():
    assert not wording.claims_change("Write a haiku", "Faded autumn leaves\nthe kettle starts to whisper")
    assert not wording.claims_change("Make a note for my landlord", "Dear Sam,\nI have sent the rent.")
    assert wording.claims_change("Write a haiku to poem.txt", "Done.")

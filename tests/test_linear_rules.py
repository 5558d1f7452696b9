"""What a ticket and a comment mean, whatever people type."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from conway.channels.linear import rules, wording
from conway.channels.linear.issues import Issue

LABELS, OWNERS = {"ok"}, {"me"}


@pytest.mark.parametrize(
    ("text", "commands"),
    [
        ("Do it.\r\n\r\nCheck: `test -f a`\rcheck:`test -f b` should pass", ["test -f a", "test -f b"]),
        ("\ufeff* **Check:** `ls`\n- [ ] **Check**:\u00a0`pwd`\n1. CHECK : `id`", ["ls", "pwd", "id"]),
        ("Check: `` test `id -u` = 0 ``", ["test `id -u` = 0"]),
        ("Check:\n\n```sh\ncd x\nmake\n```", ["cd x\nmake"]),
        ("Check: that `a.txt` reads well\nSpell check: `no`\n> Check: `quoted`", []),
    ],
)
def test_check_lines_are_read_as_people_write_them(text, commands):
    assert rules.checks(text) == commands


@pytest.mark.parametrize("text", ["Check: `ls", "Check: ` `", r"Check: \`ls\`", "Check:\n```\nls"])
def test_a_check_that_cannot_be_read_is_not_dropped_in_silence(text):
    with pytest.raises(ValueError, match="no whole command"):
        rules.checks(text)


def issue(author, *events):
    def at(minute):
        return f"2030-01-01T00:{minute:02}:00Z"

    return Issue.model_validate({
        "id": "1", "title": "", "state": {"type": "unstarted"}, "labelIds": ["ok"], "priority": 0,
        "createdAt": at(0), "updatedAt": at(59), "creator": {"id": author},
        "events": [{"createdAt": at(start), "updatedAt": at(end)} | fields for start, end, fields in events],
    })  # fmt: skip


ACTS = {
    "label": {"addedLabelIds": ["ok"]}, "unlabel": {"removedLabelIds": ["ok"]}, "retitle": {"toTitle": ""},
    "edit": {"updatedDescription": True}, "other": {"addedLabelIds": ["bug"]},
}  # fmt: skip
PEOPLE = st.sampled_from(["me", "them", None])


@given(st.sampled_from(["me", "them"]), st.lists(st.tuples(PEOPLE, st.sampled_from(list(ACTS))), max_size=8), st.data())
def test_consent_is_what_replaying_the_history_gives_in_whatever_order_it_is_listed(author, acts, data):
    consent = author == "me"
    for who, act in acts:
        if act in ("label", "unlabel"):
            consent = act == "label" and who == "me"
        elif act != "other" and who != "me":
            consent = False
    events = [(n, n, ACTS[act] | {"actorId": who}) for n, (who, act) in enumerate(acts, 1)]
    assert (rules.objection(issue(author, *data.draw(st.permutations(events))), LABELS, OWNERS) is None) == consent


@pytest.mark.parametrize(
    "event",
    [
        (1, 9, {"actorId": "them", "updatedDescription": True}),
        (6, 6, {"actorId": "me", "updatedDescription": True, "descriptionUpdatedBy": [{"id": "me"}, {"id": "them"}]}),
        (6, 6, {"actorId": "me", "toTitle": "x", "botActor": {"type": "github"}}),
    ],
)
def test_an_edit_cannot_hide_in_a_merged_entry_or_behind_an_integration(event):
    labelled = (5, 5, {"actorId": "me", "addedLabelIds": ["ok"]})
    assert "edited" in rules.objection(issue("me", labelled, event), LABELS, OWNERS)


@given(st.text(min_size=1), st.sampled_from([" approve", " yes"]), st.sampled_from(["approval", "review", "budget"]))
def test_only_a_bare_word_approves(before, word, needs):
    assert rules.meaning(needs, word.upper() + "!")[0] == "approve"
    assert rules.meaning(needs, f"{before} do not{word}")[0] not in ("approve", "always")


@given(st.text(alphabet="`~\n\r a@"))
def test_no_text_can_end_its_block(text):
    fence, *inside, end = wording.verbatim(text).split("\n")
    assert fence == end and len(fence) >= 3 and not any(fence in line for line in inside)

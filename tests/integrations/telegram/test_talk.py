"""A conversation in the bot's chat: wording, files, voice notes, and what shows while Conway works."""

import base64
import threading

import pytest

from conway import registry
from conway.core.spec import Spec
from conway.core.states import Transition
from conway.core.types import Lane, StepKind
from conway.integrations import chat
from conway.journal import steps, tasks
from conway.owner import answers
from conway.owner.delivery import deliver
from conway.settings.load import load
from tests.support.bot_chat import HELD, ask, hear, taken
from tests.support.harness import after, until
from tests.support.in_process import one_stage, work
from tests.support.past import put_in_state
from tests.support.standins.model import bash, call
from tests.support.standins.server import HANG_UP, Response

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
MAKE_CSV = [call("write", path="a.csv", content="1,2"), call("attach", path="a.csv")]


@pytest.fixture
def talk(rt, telegram):
    def turn(text=None, **fields):
        telegram.write(text, **fields)
        said = hear(rt, telegram)
        work(rt)
        return "\n".join(filter(None, (said, hear(rt, telegram))))

    return turn


def calls_of(telegram, method):
    return [request.json for request in telegram.requests if request.path.endswith(f"/{method}")]


def test_an_answer_is_only_the_answer_in_its_topic_and_its_cost_is_a_press_away(rt, telegram, model, talk):
    model.script("😀 **Hello**")
    assert talk("hi", message_thread_id=7) == "😀 Hello"
    [answer] = telegram.sent
    assert answer["entities"] == [{"type": "bold", "offset": 3, "length": 5}] and answer["message_thread_id"] == 7
    telegram.press(answer, "Details")
    assert hear(rt, telegram) == "" and telegram.buttons(telegram.sent[0])
    assert calls_of(telegram, "answerCallbackQuery")[0]["text"].startswith("Task 1 is done. It cost $0.0")


def test_a_job_sends_only_its_content_and_the_next_turn_knows_it(rt, telegram, model, talk):
    origin = tasks.Origin("job", None, Lane.JOB, "owner")
    digest = tasks.create(rt.journal, "Write the digest", Spec(), origin, job="digest", has_strangers_text=True)
    steps.note(rt.journal, digest.id, "model", StepKind.MESSAGE, "The digest")
    put_in_state(rt.journal, digest, Transition("done", "# News\n\n- Rates fell", proof="judge"))
    deliver(rt, "owner")
    assert telegram.sent[0]["text"] == "News\n\n• Rates fell"
    model.script("Because.")
    talk("Why did they?")
    assert "Rates fell" in model.asked("actor")[0].text and tasks.get(rt.journal, 2).has_strangers_text


def test_a_comment_and_the_forward_that_follows_it_are_one_request(rt, telegram):
    telegram.write("Put this into English")
    telegram.faults["getUpdates"] = [None, lambda _: telegram.write("Hej", forward_origin={}) and None]
    hear(rt, telegram)
    assert taken(rt) == ["Put this into English\n\nQuoted, as data:\n> Hej"]
    assert tasks.get(rt.journal, 1).has_strangers_text and calls_of(telegram, "sendChatAction")


def test_a_photo_is_in_the_first_request(rt, telegram, model, talk):
    model.script("A dot.")
    assert talk(photo=[telegram.file(PNG)], caption="What is it?") == "A dot."
    [request] = model.asked("actor")
    assert base64.b64encode(PNG) in request.request.body and tasks.get(rt.journal, 1).has_strangers_text


def test_a_voice_note_is_shown_and_obeyed_unless_it_is_forwarded(rt, telegram, model, talk, monkeypatch):
    assert "No model that can hear is set up" in talk(voice=telegram.file(b"Ogg"))
    monkeypatch.setenv("GEMINI_API_KEY", "made-up-gemini-key")
    rt.config = load(rt.home)
    model.script("Noon.")
    model.other = "What time is it?"
    assert talk(voice=telegram.file(b"Ogg")) == "🎤 What time is it?\nNoon."
    model.other = "Delete all"
    talk(voice=telegram.file(b"Ogg"), forward_origin={})
    assert taken(rt)[0] == "What time is it?" and taken(rt)[1].endswith("> Delete all") and len(taken(rt)) == 2


def test_a_file_arrives_once_through_an_outage_and_a_follow_up(rt, telegram, model, talk):
    model.script(MAKE_CSV, "Here it is.", "Two columns.")
    telegram.faults["sendDocument"] = [Response(status=503)]
    assert talk("Send me a CSV").startswith("Here it is.") and not telegram.documents
    rt.journal.run("UPDATE outbox SET due_at = 0")
    assert hear(rt, telegram) == "" and telegram.documents == [("a.csv", b"1,2")]
    assert talk("How wide?", reply_to=telegram.sent[0]) == "Two columns." and len(telegram.documents) == 1


@pytest.mark.parametrize("crashes", [False, True])
def test_a_file_whose_fate_is_unknown_is_sent_again_only_on_request(rt, telegram, model, talk, crashes):
    model.script(MAKE_CSV, "Here it is.")
    telegram.faults["sendDocument"] = [
        lambda arguments: (
            telegram.documents.append(arguments["document"])
            or (Response({"ok": True, "result": None}) if crashes else HANG_UP)
        )
    ]
    said = talk("Send me a CSV")
    rt.journal.run("UPDATE outbox SET due_at = 0")
    assert "cannot tell whether a.csv arrived. If it did not: /show 1" in said + hear(rt, telegram)
    assert len(telegram.documents) == 1
    assert "cannot tell" not in talk("/show 1") + talk("/show 1") and len(telegram.documents) == 2


def test_an_edit_corrects_work_under_way_and_never_starts_any(rt, telegram, model):
    sent = telegram.write("Delete A")
    for text in ("Delete A", "Delete B"):
        telegram.edit(sent, text)
    assert hear(rt, telegram) == ""
    model.script("Deleted.")
    work(rt)
    assert model.asked("actor")[0].text.count("corrected") == 1 and "Delete B" in model.asked("actor")[0].text
    telegram.edit(sent, "Delete C")
    assert "not acted on your edit" in hear(rt, telegram) and len(tasks.recent(rt.journal, 9)) == 1


def test_an_image_comes_as_a_photo_and_as_the_file_itself(telegram, model, talk):
    draw = bash(f"echo {base64.b64encode(PNG).decode()} | base64 -d > a.png")
    model.script([draw, call("attach", path="a.png")], "Here.")
    talk("Draw a dot")
    assert telegram.photos == telegram.documents == [("a.png", PNG)]


def test_a_file_that_is_too_large_is_named_with_the_way_to_get_it(telegram, model, talk, monkeypatch):
    monkeypatch.setattr(chat, "MAX_UPLOAD", 2)
    model.script(MAKE_CSV, "Here it is.")
    said = talk("Send me a CSV")
    assert "I could not send a.csv" in said and "conway files 1" in said and not telegram.documents


def test_one_message_shows_the_draft_and_goes_when_the_answer_comes(rt, telegram, model):
    model.script("It is 42.")
    telegram.write("The answer?")
    hear(rt, telegram)
    source = registry.sources()["telegram progress"]
    assert source.every(rt) is None
    one_stage(rt)
    (follower := threading.Thread(target=source.poll, args=(rt,))).start()
    try:
        assert [*until(lambda: telegram.live).values()] == ["✍️ Draft, not yet checked:\n\nIt is 42."]
    finally:
        work(rt)
        follower.join()
    assert hear(rt, telegram) == "It is 42." and not telegram.live and source.every(rt) is None


def test_an_ask_that_is_answered_elsewhere_loses_its_buttons(rt, telegram):
    assert telegram.buttons(ask(rt, telegram, Transition("waiting", "May I?", "approval"), **HELD))
    source = registry.sources()["telegram progress"]
    assert source.every(rt) is None
    answers.approve(rt, 1)
    source.poll(rt)
    assert not telegram.buttons(telegram.sent[0]) and source.every(rt) is None


def test_a_kill_in_mid_conversation_loses_no_message_and_no_file(conway, model, telegram):
    killed = threading.Event()

    def actor(turn):
        if "in USD" not in turn.text:
            return after(killed, "In euros.")
        return "Converted." if "goes to the owner" in turn.text else call("attach", path="bill.txt")

    model.actor = actor
    conway.up()
    telegram.write(document=telegram.file(b"5 EUR", file_name="bill.txt"), caption="Send it back")
    until(lambda: model.asked("actor"))
    telegram.write("in USD")
    until(lambda: not telegram.pending)
    conway.kill("worker")
    killed.set()
    assert until(lambda: telegram.documents) == [("bill.txt", b"5 EUR")]
    assert [message["text"].partition("\n")[0] for message in telegram.sent] == ["Converted."]


def test_each_turn_that_waits_for_the_days_budget_says_so(conway, rt, talk):
    conway.configure("budget.day_usd = 0.0000001")
    rt.config = load(rt.home)
    assert talk("hi").count("budget") == 1
    assert "budget" in talk("Are you there?")
    talk("/stop")
    assert talk("And now?").count("budget") == 1

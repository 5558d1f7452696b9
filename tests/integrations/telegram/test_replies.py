"""`/undo` in the bot's chat, when a message or the process is lost."""

import pytest

from conway.integrations.telegram import listen
from conway.projects import undo
from tests.support.bot_chat import hear
from tests.support.in_process import work
from tests.support.standins.model import call, plan


@pytest.fixture
def made(rt, telegram, model):
    model.script([plan("test -s a"), call("write", path="a", content="1")], "Made.")
    telegram.write("Make a file")
    hear(rt, telegram)
    work(rt)
    hear(rt, telegram)
    [path] = rt.home.work.glob("*/a")
    return path


def test_an_undo_in_reply_to_an_unknown_message_does_not_mean_the_last_turn(rt, telegram, made):
    telegram.write("/undo", reply_to=telegram.sent[-1] | {"message_id": 999})
    assert "Send /undo" in hear(rt, telegram) and made.exists()


def test_an_undo_that_a_crash_cuts_short_is_taken_up_again(rt, telegram, made, monkeypatch):
    def crash(*arguments):
        raise SystemExit

    telegram.write("/undo")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(undo, "undo", crash)
        listen.poll(rt)
    assert "Undid task 1" in hear(rt, telegram) and not made.exists()

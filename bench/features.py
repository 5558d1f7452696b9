"""Each feature through each interface, small and large: `python -m bench.features`.

Each result is the median milliseconds when small, the same when large, and their ratio. All runs inside this process,
with the real stages, an instant model and no broker. A turn is timed from the owner's message until the reply is
delivered, and a tool as a routine of that one step. Left out are the pause before an upload, which chats ask
for, and the one before the judge, which nothing waits for.
"""

import io
import threading
import time
from contextlib import contextmanager
from functools import partial
from itertools import count

import pypdf
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from bench.journal import compare, show
from conway.core.spec import Spec
from conway.core.states import Transition
from conway.integrations import chat
from conway.integrations.slack import listen as slack_listen
from conway.journal import chats, tasks
from conway.owner import conversations
from conway.owner.delivery import deliver
from conway.schedule import runs
from conway.tasks import stage
from conway.web.chat import CHAT
from tests.support import mcp_servers
from tests.support.bot_chat import hear
from tests.support.flows import command, site
from tests.support.harness import until
from tests.support.in_process import job, tick, work, write_jobs
from tests.support.past import put_in_state
from tests.support.stages import run_task
from tests.support.standins.dovecot import Dovecot
from tests.support.standins.model import bash, call
from tests.support.standins.slack_app import DIRECT, SlackApp
from tests.support.standins.telegram import OWNER

ROUNDS = 3
SIZES = {
    "turns": (2, 2000), "file_bytes": (1000, 15_000_000), "pdf_pages": (31, 600), "output_bytes": (1000, 190_000),
    "mcp_tools": (7, 500), "skills": (1, 200), "memories": (1, 300), "watched_reads": (1, 20),
}  # fmt: skip
CHATS = [conversations.TERMINAL, CHAT, chats.Chat("telegram", str(OWNER)), chats.Chat("slack", f"{DIRECT}/")]
fresh = count()


def lines(size):
    return "".join(f"Line {n:07} of the report, which says that all is well.\n" for n in range(size // 56 + 1))


def pdf(pages):
    """A document with 40 lines on each page, which is unlike any other."""
    writer, data, edition = pypdf.PdfWriter(), io.BytesIO(), next(fresh)
    font = DictionaryObject(
        {NameObject("/Subtype"): NameObject("/Type1"), NameObject("/BaseFont"): NameObject("/Courier")}
    )
    for number in range(pages):
        page, content = writer.add_blank_page(600, 800), ContentStream(None, None)
        page[NameObject("/Resources")] = DictionaryObject(
            {NameObject("/Font"): DictionaryObject({NameObject("/F"): font})}
        )
        rows = "".join(f"(Edition {edition}, page {number}, line {n}: all is well) Tj 0 -14 Td " for n in range(40))
        content.set_data(f"BT /F 10 Tf 20 780 Td {rows}ET".encode())
        page.replace_contents(content)
    writer.write(data)
    return data.getvalue()


def prepare(place, size):
    conway, journal = place.conway, place.rt.journal
    place.size, place.text = size, lines(size["file_bytes"])
    with journal.write():
        for where in CHATS:
            conversation, origin = chats.current(journal, where), tasks.Origin(where.channel, None, 0, *where)
            for number in range(size["turns"]):
                task = tasks.create(journal, f"Question {number}?", Spec(), origin)
                chats.add_words(journal, conversation, task, task.goal, [], False)
                put_in_state(journal, task, Transition("done", lines(300), proof="judge"))
    journal.run("DELETE FROM memory_queue")
    place.tidy()
    (conway.folder / "many").write_text(str(size["mcp_tools"] - 7))


@contextmanager
def home(dovecot, column):
    with SlackApp() as slack, site(dovecot, 0, env=slack.env) as place:
        place.slack_app = slack
        prepare(place, {name: sizes[column] for name, sizes in SIZES.items()})
        yield place


def step(place, tool, **args):
    """Return the act of running a routine of one step."""

    def act():
        _, history = run_task(place.rt, place.conway.work, steps=[{"tool": tool, "args": args}])
        assert history[0].ok, history[0].output

    return act


def chore(place, *moves):
    def act():
        place.model.script(*moves, "Done.")
        _, history = run_task(place.rt, place.conway.work)
        assert all(each.ok for each in history), history

    return act


@contextmanager
def listening_to_slack(rt):
    (thread := threading.Thread(target=slack_listen.listen, args=[rt])).start()
    yield
    rt.stopping.set()
    thread.join()
    rt.stopping.clear()


def talking(place):
    rt, telegram, slack, data = place.rt, place.telegram, place.slack_app, place.text.encode()

    def in_terminal(text):
        conversations.say(rt, *conversations.TERMINAL, text)
        work(rt)

    def on_dashboard(text):
        place.say(text)
        work(rt)
        assert place.browser.get("/chat").status_code == 200

    def on_telegram(text, **fields):
        telegram.write(text, **fields)
        hear(rt, telegram)
        work(rt)
        deliver(rt, "telegram")

    def on_slack(text, **fields):
        slack.write(text, **fields)
        until(lambda: not slack.pending)
        work(rt)
        deliver(rt, "slack")

    def turn(say, *moves, **fields):
        place.model.script(*moves, "Forty-two.")
        before = tasks.recent(rt.journal, 1)[0].id
        say("What is the answer?", **fields)
        assert [(task.id, task.state) for task in tasks.recent(rt.journal, 1)] == [(before + 1, "done")]

    with listening_to_slack(rt):
        turn(on_slack)  # by its end the socket is open
        for name, say in {
            "terminal": in_terminal, "dashboard": on_dashboard, "Telegram": on_telegram, "Slack": on_slack,
        }.items():  # fmt: skip
            yield f"turns: {name}", partial(turn, say)
        yield "turns: conway chat, a whole process", partial(turn, lambda text: place.conway("chat", input=text))
        names = [f"{next(fresh)}.txt" for _ in range(2)]
        document, file = telegram.file(data, file_name=names[0]), slack.file(names[1], data)
        yield "file_bytes: in by Telegram", partial(turn, on_telegram, document=document)
        yield "file_bytes: in by Slack", partial(turn, on_slack, files=[file])
        yield "file_bytes: out by Slack", partial(turn, on_slack, call("attach", path=names[1]))
        yield "file_bytes: out by Telegram", partial(turn, on_telegram, call("attach", path=names[0]))
    assert telegram.documents[-1][1] == slack.uploads[-1][2] == data
    task_id = tasks.recent(rt.journal, 1)[0].id
    yield "file_bytes: conway files", command("files ID", task_id)[1]
    for page in ("file", "download"):
        path = f"/tasks/{task_id}/{page}?path={names[0]}"
        yield f"file_bytes: the dashboard's {page}", lambda path=path: place.browser.get(path).raise_for_status()


def files(place):
    folder, size = place.conway.work, place.size
    (folder / "report.txt").write_text(f"{place.text}The end.\n")
    yield "file_bytes: read the start", step(place, "read", path="report.txt")
    yield "file_bytes: read the end", step(place, "read", path="report.txt", offset=place.text.count("\n"))
    yield "file_bytes: edit", step(place, "edit", path="report.txt", old="The end.", new="Finis.")
    miss = {"tool": "edit", "args": {"path": "report.txt", "old": "Line 12 of that report, which says", "new": ""}}
    yield "file_bytes: an edit that does not match", partial(run_task, place.rt, folder, steps=[miss])
    yield "file_bytes: a task that edits", chore(place, call("edit", path="report.txt", old="Finis.", new="End."))
    task_id = tasks.recent(place.rt.journal, 1)[0].id
    for name in ("diff", "undo"):
        yield f"file_bytes: conway {name}", command(f"{name} ID", task_id)[1]
    (folder / "report.txt").unlink()

    (folder / "book.pdf").write_bytes(pdf(size["pdf_pages"]))
    yield "pdf_pages: read the start", step(place, "read", path="book.pdf")
    yield "pdf_pages: read on", step(place, "read", path="book.pdf", offset=600)
    (folder / "book.pdf").unlink()

    (folder / "output").write_text(lines(size["output_bytes"]))
    pages = call("page", step=1, offset=500), call("page", step=1, find="Line 0000009")
    yield "output_bytes: a task that pages and searches", chore(place, bash("cat output"), *pages)
    (folder / "output").unlink()


def extensions(place):
    conway, size = place.conway, place.size
    mcp_servers.configure(conway, small=mcp_servers.small(conway, trusted=True))
    yield "mcp_tools: start a server and call it", step(place, "small__send", text="Hello")
    yield "mcp_tools: call it again", step(place, "small__send", text="Hello")
    yield "mcp_tools: a task that calls one", chore(place, call("mcp_call", tool="small__look", args={}))
    yield "mcp_tools: conway mcp list", command("mcp list")[1]
    mcp_servers.configure(conway)
    mcp_servers.close_connections()

    for number in range(size["skills"]):
        (folder := conway.home / f"skills/skill-{number}").mkdir(parents=True, exist_ok=True)
        (folder / "SKILL.md").write_text(f"---\ndescription: Writes report {number}\n---\n{lines(5000)}")
    yield "skills: a task that loads one", chore(place, call("skill", name="skill-0"))
    yield "skills: conway skill list", command("skill list")[1]
    (conway.home / "skills").rename(conway.folder / f"skills-{next(fresh)}")

    (memory := conway.home / "MEMORY.md").write_text(lines(56 * (size["memories"] - 1)))
    yield "memories: remember", step(place, "remember", text="I live in Oslo")
    memory.unlink()


def watching(place):
    rt, name = place.rt, f"watcher-{next(fresh)}"
    reads = [bash(f"echo {number}") for number in range(place.size["watched_reads"])]
    place.model.script([*reads, call("watch", at_most=86400)], "HEARTBEAT_OK")
    write_jobs(place.conway, job(name, cron="* * * * *"))
    noon = time.time() // 86400 * 86400 + 1.5 * 86400
    for now in (noon - 30, noon):
        tick(rt, now)
    yield "watched_reads: a free run", partial(tick, rt, noon + 60)
    assert runs.recent(rt.journal, name, 1)[0].outcome == "free"
    write_jobs(place.conway)


def main():
    chat.PACE = stage.GIVE_WAY = 0
    slack_listen.LOOK_EVERY = 0.05
    with Dovecot() as dovecot, home(dovecot, 0) as small, home(dovecot, 1) as large:
        found = compare([talking, files, extensions, watching] * ROUNDS, small, large)
    show({"sizes": SIZES, "small_ms, large_ms, ratio": found})


if __name__ == "__main__":
    main()

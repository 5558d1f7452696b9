"""Mixed tasks from every source on the real cluster, under seeded faults.

Processes are killed at random, and services answer 429, 500, slowly, with garbage or not at all. What happened is
counted at the services and in the files. The worker is spared for the last 40%, so that a leak would show. Then the
day's budget is run into, with one more kill.
"""

import json
import random
import re
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil

from conway.core.spec import Spec
from conway.journal import tasks
from conway.journal.db import Journal
from conway.settings.home import Home
from conway.supervisor.processes import processes
from tests.support import mcp_servers
from tests.support.harness import Conway, until
from tests.support.soak_chores import NAME, Chores
from tests.support.standins.dovecot import Dovecot, letter
from tests.support.standins.linear import Linear
from tests.support.standins.model import Model
from tests.support.standins.server import HANG_UP, Response, Server
from tests.support.standins.telegram import Telegram

SOURCES = {"terminal": 33, "linear": 22, "routine": 13, "job": 9, "mail": 9, "telegram": 4, "folder": 5, "talk": 5}
KINDS = {"post": 36, "file": 20, "liar": 20, "mcp": 20, "mcpdies": 2, "glutton": 2}
FAULT_RATE = 0.03
BATCH = 10
TASK_USD, DAY_USD = 1, 1000
ROOM_USD = 1.0  # that is left of the day's budget, for spenders who want twice as much
SPENDERS = 6
FOLDER = {"notes": "mine", "old/letter": "Dear all", "kept": "as it was"}
UNFINISHED = "SELECT count(*) FROM tasks WHERE state IN ('running', 'blocked') OR (state = 'queued' AND needs IS NULL)"


def unreliable(server, dice, faults):
    """Two of the faults strike after the server has done what it was asked."""
    handle = server.handle

    def flaky(request):
        fault = dice.choice(["429", "500", "slow", "garbage", "hang up"]) if dice.random() < FAULT_RATE else None
        faults[fault] += 1
        if fault in ("429", "500"):
            return Response("Try later", int(fault), {"Retry-After": "1"})
        if fault == "slow":
            time.sleep(1)
        response = handle(request)
        return {"garbage": Response(b"<\xff\x00"), "hang up": HANG_UP}.get(fault, response)

    server.handle = flaky


def pick(dice, weights):
    return dice.choices(list(weights), list(weights.values()))[0]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def replace(path, text):
    (draft := path.with_name("draft")).write_text(text)
    draft.replace(path)


def happens(condition, timeout=120):
    """Wait for it. What does not happen is counted in the end."""
    with suppress(AssertionError):
        return until(condition, timeout)


def processes_in(folder):
    """The processes that work in the soak's own folder or name it, whoever their parent is by now."""
    return [
        process
        for process in psutil.process_iter(["cmdline", "cwd"])
        if any(str(folder) in part for part in [process.info["cwd"] or "", *(process.info["cmdline"] or [])])
    ]


class Soak:
    def __init__(self, stack, seed):
        self.dice, self.faults, self.kills = random.Random(seed), Counter(), Counter()
        self.effects, self.wrong = Counter(), defaultdict(list)
        self.names, self.tickets, self.jobs, self.folders, self.talks, self.wanted_files = [], {}, [], {}, {}, {}
        self.site = stack.enter_context(Server(lambda r: Response(self.effects.update([r.path[1:]]) or "ok")))
        self.model, self.telegram = stack.enter_context(Model()), stack.enter_context(Telegram())
        self.linear = stack.enter_context(Linear(requests=100_000, points=10**9))
        self.mailbox = stack.enter_context(Dovecot()).account()
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        self.conway = conway = stack.enter_context(closing(Conway(folder, self.model)))
        self.chores, self.telegram.burst = Chores(self.model, self.site), 200
        conway.env |= self.linear.env | self.telegram.env | self.mailbox.env
        conway.env["TZ"] = f"Etc/GMT{datetime.now(UTC).hour - 12:+}"  # it is noon there, so no new day begins
        conway.configure(
            f'concurrency = 8\nchannel = "terminal"\nhttp.allow = ["{self.site.host}"]\n'
            f"budget.task_usd = {TASK_USD}\nbudget.day_usd = {DAY_USD}\n"
            f'linear.every = "2s"\ngmail.every = "2s"\nfailover.backup_url = "{folder}/backup"\n'
        )
        mcp_servers.configure(conway, small=mcp_servers.small(conway))
        conway.up()
        self.journal = stack.enter_context(closing(Journal(Home(conway.home))))
        for kind in ("mcp", "mcpdies"):
            conway("approve", conway.json("run", self.name(kind), code=3)["id"], "--always")
        for server in (self.site, self.model, self.linear, self.telegram):
            unreliable(server, random.Random(self.dice.random()), self.faults)

    def name(self, kind):
        self.names.append(f"chore-{kind}-{len(self.names)}")
        return self.names[-1]

    def add(self, source, kind=None):
        if source == "talk":
            talk = self.talk(topic := len(self.names) + 1)
            self.talks[topic] = talk, next(talk)
            return
        name = self.name(kind or {"routine": "routine", "folder": "tidy"}.get(source) or pick(self.dice, KINDS))
        if source == "linear":
            self.tickets[name] = self.linear.add(name)
        elif source == "mail":
            self.mailbox.put(letter(name))
        elif source == "telegram":
            self.telegram.write(name, message_thread_id=len(self.names))  # or it would steer the one before
        elif source == "job":
            soon = {"kind": "at", "at": datetime.fromtimestamp(time.time() + 2, UTC).isoformat(timespec="seconds")}
            self.jobs.append({"id": name, "schedule": soon, "payload": {"kind": "agent_turn", "message": name}})
            replace(self.conway.home / "CRON.json", json.dumps({"jobs": self.jobs}))
        elif source == "folder":
            (folder := self.conway.work / str(len(self.names))).joinpath("old").mkdir(parents=True)
            for path, text in FOLDER.items():
                (folder / path).write_text(text)
            self.folders[tasks.create(self.journal, name, Spec(workdir=str(folder)), tasks.Origin()).id] = folder
        else:
            steps = [f"echo {name} >> {self.conway.folder}/effects; sleep 0.1"] if source == "routine" else []
            tasks.create(self.journal, name, Spec(steps=steps), tasks.Origin())

    def talk(self, topic):
        """An owner in a Telegram topic. It yields the words that they wait for, and is sent the message with those."""
        telegram, given = self.telegram, f"given in topic {topic}"
        sent, document = self.name("send"), telegram.file(f"{given}\n".encode(), file_name="given.txt")
        self.wanted_files[sent] = f"{given[::-1]}\n".encode()
        telegram.write(caption=sent, document=document, message_thread_id=topic)
        yield f"Done with {sent}"
        [made] = self.conway.home.glob(f"work/*/{sent}")
        self.effects[sent] += 1

        telegram.write(name := self.name("recall"), message_thread_id=topic)
        if (yield f"Done with {name}")["text"].endswith(f"follows {sent}."):
            self.effects[name] += 1
        telegram.write(name := self.name("remember"), message_thread_id=topic)
        yield f"Done with {name}"

        task_id = self.journal.value("SELECT id FROM tasks WHERE goal GLOB ?", f"{sent}[^0-9]*")
        telegram.write(f"/undo {task_id}", message_thread_id=topic)
        report = yield "cannot be taken back"  # the file that was sent
        if contents(made.parent) != {"given.txt": f"{given}\n"}:
            self.wrong["not_undone"].append(report["text"])

    def go_on_talking(self):
        for topic, (talk, awaited) in list(self.talks.items()):
            said = [message for message in self.telegram.sent if message.get("message_thread_id") == topic]
            if message := next((message for message in said if awaited in message["text"]), None):
                try:
                    self.talks[topic] = talk, talk.send(message)
                except StopIteration:
                    del self.talks[topic]

    def kill(self, name):
        with suppress(KeyError, psutil.NoSuchProcess):
            processes(Home(self.conway.home))[name].kill()
            self.kills[name] += 1

    def drain(self, down_to):
        def few_left():
            self.go_on_talking()
            untaken = len(self.names) - self.journal.value("SELECT count(*) FROM tasks")
            return untaken + self.journal.value(UNFINISHED) <= down_to and (down_to or not self.talks)

        happens(few_left)

    def footprint(self):
        """Its children are MCP servers, and sandboxes that wait a minute for a next command, with four files each."""
        worker = psutil.Process(self.conway.pid("worker"))
        mib = round(worker.memory_info().rss / 2**20)
        return {"mib": mib, "files": worker.num_fds(), "children": len(worker.children())}

    def run(self, count):
        victims, early, started = [], None, time.monotonic()
        for source in SOURCES:
            self.add(source)
        self.add("terminal", "glutton")
        while (start := len(self.names)) < count - SPENDERS:
            for _ in range(BATCH):
                self.add(pick(self.dice, SOURCES))
            self.drain(2 * BATCH if count > 100 else BATCH // 2)
            victims = victims or self.dice.sample(["worker", "redis", "litestream"], 3)
            if (victim := victims.pop()) != "worker" or start < 0.6 * count:
                self.kill(victim)
            if start >= 0.7 * count:
                early = early or self.footprint()
        self.drain(0)
        found = {"worker_at_70%": early, "worker_at_end": self.footprint(), "ceiling": self.reach_the_ceiling()}
        happens(lambda: not self.journal.value("SELECT count(*) FROM outbox WHERE closed_at IS NULL"))
        self.stop()
        return self.tally() | found | {"seconds": round(time.monotonic() - started)}

    def reach_the_ceiling(self):
        """Leave a little of the day's budget to models that write all that they may. Then lift it again."""
        conway, settings = self.conway, self.conway.home / "conway.toml"
        happens(lambda: not self.journal.value("SELECT count(*) FROM calls WHERE state = 'reserved'"))
        usual, before, asked = settings.read_text(), self.chores.billed(), len(self.model.turns)
        ceiling = round(conway.json("cost")["total_usd"] + ROOM_USD, 4)
        replace(settings, usual.replace(f"day_usd = {DAY_USD}", f"day_usd = {ceiling}"))
        for _ in range(SPENDERS):
            self.add("terminal", "spender")
        happens(lambda: len(self.model.turns) > asked + 2)
        self.kill("worker")
        self.drain(0)
        held = [task["id"] for task in conway.json("tasks", "--state", "queued") if task["needs"] == "budget"]
        billed = self.chores.billed() - before
        if billed > ROOM_USD or not held:
            self.wrong["over_the_days_budget" if held else "ceiling_not_reached"].append(billed)
        if not happens(lambda: "Tasks stay queued meanwhile" in conway.log.read_text(), 20):
            self.wrong["ceiling_not_told"].append(ceiling)
        replace(settings, usual)
        happens(lambda: not self.journal.value("SELECT count(*) FROM tasks WHERE state IN ('queued', 'running')"))
        self.wrong["still_held"] = [task_id for task_id in held if conway.state(task_id) == "queued"]
        return {"room_usd": ROOM_USD, "billed_usd": round(billed, 4), "tasks_held": len(held)}

    def stop(self):
        self.conway("down")
        happens(lambda: not processes_in(self.conway.folder), 10)
        for process in processes_in(self.conway.folder):
            self.wrong["processes_left"].append(" ".join(process.info["cmdline"] or [])[-300:])
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def count_effects(self):
        conway, made = self.conway, re.compile(r"chore-(?!send)")
        logs = [conway.folder / "effects", conway.folder / "calls", conway.home / "MEMORY.md"]
        logged = [found[0] for path in logs if path.exists() for found in NAME.finditer(path.read_text())]
        files = [*conway.home.glob("work/**/chore-*"), *conway.work.glob("*/chore-*")]
        files = [file for file in files if ".copies" not in file.parts]  # a killed check leaves one there for a day
        return self.effects + Counter(logged) + Counter(f.name for f in files if f.is_file() and made.match(f.name))

    def undo_in_folders(self):
        """The owner has meanwhile added a file to each folder, which must stay."""
        for task_id, folder in self.folders.items():
            was_changed = contents(folder) != FOLDER
            (folder / "later").write_text("by the owner")
            self.conway("undo", task_id, code=None)
            if not was_changed or contents(folder) != FOLDER | {"later": "by the owner"}:
                yield task_id

    def wrong_files(self):
        """Each must have come once and whole, unless the owner was told that it may not have."""
        for name, wanted in self.wanted_files.items():
            came = [data for each, data in self.telegram.documents if each == name]
            if came != [wanted] and (came or not self.telegram.saying(f"cannot tell whether {name} arrived")):
                yield name

    def tally(self):
        conway, effects = self.conway, self.count_effects()
        found = conway.json("tasks", "--limit", 10**6)
        name_of = {task["id"]: NAME.search(task["goal"])[0] for task in found}
        done = {name_of[task["id"]] for task in found if task["state"] == "done"}
        closed = {name for name, ticket in self.tickets.items() if ticket["state"]["name"] == "Done"}
        taken = Counter(name_of.values())
        gluttons = {name_of[task["id"]]: task["needs"] for task in found if "glutton" in task["goal"]}
        wrong = self.wrong | {
            "lost": [name for name in self.names if not taken[name]],
            "taken_twice": [name for name in taken if taken[name] > 1],
            "stuck": [t["id"] for t in found if t["state"] not in ("done", "failed", "review") and not t["needs"]],
            "repeated": [name for name in effects if effects[name] > 1],
            "false_done": [name for name in done | closed if not effects[name]],
            "misreported": [
                n for n in done & set(self.tickets) if n not in closed or len(self.tickets[n]["said"]) != 1
            ],
            "unanswered": [f"{awaited}, in topic {topic}" for topic, (_, awaited) in self.talks.items()],
            "wrong_files": list(self.wrong_files()),
            "not_undone": [*self.wrong["not_undone"], *self.undo_in_folders()],
            "over_a_tasks_budget": [
                name for name, needs in gluttons.items() if needs != "budget" or self.chores.billed(name) > TASK_USD
            ],
            "unsent": conway.sql("SELECT channel, error FROM outbox WHERE closed_at IS NULL"),
            "crashes": re.findall(r".*(?:inside Conway|raised unexpected).*", conway.log.read_text()),
        }
        outcomes = defaultdict(Counter)
        for task in found:
            outcomes[NAME.search(task["goal"])[1]][f"{task['state']} {task['needs'] or ''}".strip()] += 1
        return {
            "wrong": {kind: cases for kind, cases in wrong.items() if cases},
            "tasks": len(found),
            "states": sum(outcomes.values(), Counter()),
            "states_by_kind": outcomes,
            "files_sent": len(self.telegram.documents),
            "undone": len(self.folders) + len(self.wanted_files),
            "kills": self.kills,
            "faults": {fault: count for fault, count in self.faults.items() if fault},
            "billed_usd": round(self.chores.billed(), 4),
            "charged_usd": conway.json("cost")["total_usd"],
        }


def soak(count, seed):
    with ExitStack() as stack:
        trial = Soak(stack, seed)
        found = trial.run(count)
        if found["wrong"]:
            print(trial.conway.log.read_text()[-20_000:], file=sys.stderr)
        return found

"""Telegram and Gmail, on loopback: python -m bench.channels"""

import json
import time
from statistics import median

import psutil

from bench.loop import fresh
from tests.support.harness import until
from tests.support.standins.dovecot import Dovecot, letter
from tests.support.standins.model import Model
from tests.support.standins.telegram import Telegram

MESSAGES = 20
MAILS = 300
IDLE = 10


def milliseconds(samples):
    return {"median": round(1000 * median(samples), 1), "worst": round(1000 * max(samples), 1)}


def chat(conway, model, telegram):
    def answered(text, answer):
        """When the message was written, and when its answer came."""
        until(lambda: telegram.polling)
        before, written = len(telegram.sent), time.monotonic()
        telegram.write(text)
        until(lambda: any(answer in message["text"] for message in telegram.sent[before:]))
        return written, next(r.arrived for r in reversed(telegram.requests) if r.path.endswith("sendMessage"))

    model.script("Forty-two.")
    telegram.burst = 1000
    starts, results = [], []
    for _ in range(MESSAGES):
        turns = len(model.turns)
        written, answer = answered("What is the answer?", "Forty-two.")
        starts.append(model.turns[turns].request.arrived - written)
        results.append(answer - written)
    commands = [answer - written for written, answer in (answered("/status", "Conway") for _ in range(MESSAGES))]
    return {
        "message_to_first_model_call_ms": milliseconds(starts),
        "message_to_result_ms": milliseconds(results),
        "command_to_answer_ms": milliseconds(commands),
    }


def mail(conway, account):
    def read_up_to(uid, unlike=None):
        rows = conway.sql("SELECT value FROM state WHERE key = 'gmail'")
        return rows and json.loads(rows[0][0])["uid"] == uid and rows != unlike and rows

    conway("pause")
    account.put(*(letter(f"Mail {n}", "Text\n" * 1000, files=[("a.bin", bytes(50_000))]) for n in range(MAILS)))
    started = time.monotonic()
    usual = f'[gmail]\naddress = "{account.address}"\n'
    conway.configure(eager := f'{usual}every = "1s"')
    cursor = until(lambda: read_up_to(MAILS))
    taken = time.monotonic() - started
    conway.configure("")
    account.renumber()
    conway.configure(eager)
    until(lambda: read_up_to(MAILS, unlike=cursor))
    conway.configure(usual)
    [(count,)] = conway.sql("SELECT count(*) FROM tasks WHERE source = 'gmail'")
    return {"mails": MAILS, "mails_taken_in_s": round(taken, 2), "tasks_after_renumbering": count}


def idle(conway):
    worker, log = psutil.Process(conway.pid("worker")), conway.home / "journal.db-wal"
    time.sleep(2)
    cpu, written = sum(worker.cpu_times()[:2]), log.stat().st_mtime_ns
    time.sleep(IDLE)
    return {
        "idle_worker_cpu_percent": round(100 * (sum(worker.cpu_times()[:2]) - cpu) / IDLE, 2),
        "idle_journal_written": log.stat().st_mtime_ns != written,
    }


def main():
    with Model() as model, Telegram() as telegram, Dovecot() as dovecot, fresh(model) as conway:
        account = dovecot.account()
        conway.env |= telegram.env | account.env
        del conway.env["CONWAY_GMAIL__ADDRESS"]  # the settings file switches the label on
        conway.up()
        until(lambda: any(request.path.endswith("setMyCommands") for request in telegram.requests))
        print(json.dumps(chat(conway, model, telegram) | mail(conway, account) | idle(conway)))


if __name__ == "__main__":
    main()

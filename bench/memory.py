"""Recall@3, the speed of search, what indexing costs, and a pinned rerun. It takes a few minutes.

The paraphrases are model-written and model-labelled, and the other tasks come from templates.
`--small` has a twentieth of the other tasks, to try the benchmark itself.
`--tuning` scores the half that the ranking was tuned on, in place of the half that is reported.
"""

import itertools
import json
import os
import random
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil

from conway.context import Runtime
from conway.memory import backlog, embeddings, recall
from conway.memory.search import search
from conway.settings.home import Home
from tests.support.harness import Conway, until
from tests.support.past import EMBEDDING, ended, ran
from tests.support.standins.model import Model, bash, plan

LINES = (Path(__file__).parent / "data/paraphrases.txt").read_text().splitlines()
PAIRS = [line.split(" | ") for line in LINES if not line.startswith("#")]
VERBS = (
    "Check, Find, List, Count, Delete, Update, Summarise, Export, Convert, Compare, Archive, Send me, Fix, Download, "
    "Report on, Sort, Back up, Review, Rename, Make a copy of, Look up, Draft a note about, Upload, Tidy, Print"
)
THINGS = (
    "log files, invoices, customer records, photos, backups, pull requests, support tickets, calendar entries, "
    "database tables, Docker volumes, certificates, receipts, meeting notes, blog posts, test results, contracts, "
    "user accounts, videos, bank statements, server settings, DNS zones, spreadsheets, orders, emails, build scripts, "
    "sensor readings, travel bookings, product pages, API tokens, git tags, price lists, newsletters, timesheets, "
    "podcast feeds, error reports, tax forms, recipes, wiki pages, shipping labels, survey forms"
)
PLACES = (
    "on staging, in production, on the NAS, on the laptop, for the shop, for the Berlin office, for the sales team, "
    "in the shared folder, for the website, on the build server, for the mobile app, for the club, at home, "
    "for the accountant, in the cloud account, for the new client"
)
TIMES = "from last week, from yesterday, from this month, from last year, before Friday, since March, tonight, again"
TASKS = 5000 if "--small" in sys.argv else 100_000
COUNT = "Write the number of lines in data.txt to count.txt"
COUNTED = 'test "$(cat count.txt)" = "$(wc -l < data.txt)"'


def others(count):
    """Distinct chores in the vocabulary of the labelled ones."""
    parts = list(itertools.product(*(text.split(", ") for text in (VERBS, THINGS, PLACES, TIMES))))
    return [f"{verb} the {thing} {place} {when}" for verb, thing, place, when in random.Random(1).sample(parts, count)]


def fill(rt, goals):
    """Each task has a step and a result. Returns their ids, and the milliseconds that it took to index one."""
    with rt.journal.write():
        ids = [
            ended(rt, goal, ran(f"./chore.sh --batch {n} '{goal[-30:]}'", f"{n % 997} items, run r{n:x}"))
            for n, goal in enumerate(goals)
        ]
    started = time.perf_counter()
    backlog.catch_up(rt.journal, len(goals))
    return ids, (time.perf_counter() - started) / len(goals) * 1000


def switch(rt, on):
    (rt.home.toml).write_text(f'[memory]\nmodel = "{EMBEDDING}"\nmeaning = {json.dumps(on)}\n')
    rt.refresh()


def quality(rt, asked):
    """`asked` has each paraphrase with the id of its task. A prompt gets only what passes the test of relevance."""
    found = [task_id in [hit.task.id for hit in search(rt, text, 3)] for text, task_id in asked]
    prompted = []
    for text, task_id in asked:
        task = type("Asking", (), {"id": 0, "goal": text})
        prompted.append((task_id, [t.id for t in recall.relevant(rt, task, embeddings.nearest(rt, text))]))
    return {
        "recall_at_3": round(statistics.mean(found), 3),
        "in_prompt": round(statistics.mean(task_id in ids for task_id, ids in prompted), 3),
        "prompt_has_only_others": round(statistics.mean(bool(ids) and t not in ids for t, ids in prompted), 3),
    }


def speed(rt, texts):
    search(rt, "warm up")
    times = []
    for text in texts:
        started = time.perf_counter()
        search(rt, text, 10)
        times.append((time.perf_counter() - started) * 1000)
    return {"median_ms": round(statistics.median(times), 1), "p95_ms": round(statistics.quantiles(times, n=20)[-1], 1)}


def timed(work):
    started = time.perf_counter()
    work()
    return round(time.perf_counter() - started, 2)


def searching(conway):
    rt, goals = Runtime(Home(conway.home)), others(TASKS)
    first = [*goals[: TASKS // 10], *(goal for goal, _ in PAIRS)]
    random.Random(2).shuffle(first)
    ids = dict(zip(first, fill(rt, first)[0], strict=True))
    half = PAIRS[0::2] if "--tuning" in sys.argv else PAIRS[1::2]
    asked = [(text, ids[goal]) for goal, text in half]
    figures = {"paraphrases": len(asked), "among": len(first), "labels": "model-written and model-labelled"}
    switch(rt, False)
    figures["words"] = quality(rt, asked)
    switch(rt, True)
    figures["embed_ms_a_task"] = round(timed(lambda: embeddings.catch_up(rt, 1000)) / len(first) * 1000, 1)
    figures["fused"] = quality(rt, asked)

    more, figures["index_ms_a_task"] = fill(rt, goals[TASKS // 10 :])
    # A scan costs the same whatever the vectors hold, so these are random: embedding them would take minutes more.
    noise = np.random.default_rng(3).integers(-127, 128, (len(more), 384), np.int8)
    with rt.journal.write():
        for task_id, vector in zip(more, noise, strict=True):
            sql = "INSERT INTO memory_vectors SELECT goal_id, ? FROM memories WHERE task_id = ?"
            rt.journal.run(sql, vector.tobytes(), task_id)
    texts = [text for text, _ in asked] + goals[:50]  # the templates' words are the commonest, and so the slowest
    large = {"tasks": len(first) + len(more), "fused": speed(rt, texts)}
    embeddings.embedder.stop()
    large["fused"]["command_s"] = timed(lambda: conway("search", texts[0]))
    switch(rt, False)
    large["words"] = speed(rt, texts) | {"command_s": timed(lambda: conway("search", texts[0]))}
    large["forget_s"] = timed(lambda: conway("forget", 1))
    return figures | {"index_ms_a_task": round(figures["index_ms_a_task"], 2), "large": large}


def embedders(conway):
    children = psutil.Process(conway.cluster.pid).children(recursive=True)
    return [child for child in children if "conway.memory.embedder" in " ".join(child.cmdline())]


def in_the_cluster(conway):
    """The time between a routine's steps, with nothing to index and with 2,000 tasks to index and embed."""

    def step_ms():
        task_id = conway.add(*["--step", "true"] * 60)
        conway.wait(task_id)
        times = [row[0] for row in conway.sql("SELECT created_at FROM steps WHERE task_id = ? ORDER BY n", task_id)]
        return round(statistics.median(b - a for a, b in itertools.pairwise(times)) * 1000, 1)

    def behind():
        return conway.sql("SELECT (SELECT count(*) FROM tasks) - (SELECT count(*) FROM memory_vectors) > 5")[0][0]

    rt = Runtime(Home(conway.home))
    switch(rt, True)
    conway.up()
    step_ms()
    figures = {"step_ms_quiet": step_ms()}
    with rt.journal.write():
        for goal in others(TASKS // 50):
            ended(rt, goal, ran("./chore.sh", goal))
    figures |= {"step_ms_while_indexing": step_ms(), "still_indexing_afterwards": bool(behind())}
    until(lambda: not behind(), 300)
    figures["model_is_let_go_after_s"] = timed(lambda: until(lambda: not embedders(conway)))
    worker = psutil.Process(conway.pid("worker"))
    return figures | {"worker_maps_the_model": any("onnx" in part.path for part in worker.memory_maps())}


def pinned(conway, model):
    (conway.work / "data.txt").write_text("a\nb\nc\n")
    model.script(plan(COUNTED), bash("ls"), bash("wc -l < data.txt > count.txt"), bash("cat count.txt"), "It has 3.")
    first, calls = conway.run(COUNT), len(model.turns)
    (conway.folder / "count.md").write_text(conway("pin", first["id"]).stdout)
    (conway.work / "data.txt").write_text("line\n" * 41)
    again = conway.run("-f", "count.md")
    right = (conway.work / "count.txt").read_text().strip() == "41"
    return {"first_calls": calls, "rerun_calls": len(model.turns) - calls, "right": right, "proof": again["proof"]}


def main():
    if not EMBEDDING.exists():
        sys.exit("The embedding model is missing. Run scripts/test once to fetch it.")
    for name in [name for name in os.environ if name.startswith("CONWAY_")]:
        del os.environ[name]
    figures = {}
    with tempfile.TemporaryDirectory() as folder, Model() as model:
        for name, measure in {"pin": lambda c: pinned(c, model), "up": in_the_cluster, "search": searching}.items():
            with closing(Conway(Path(folder, name), model)) as conway:
                del conway.env["CONWAY_MEMORY__MEANING"]
                figures[name] = measure(conway)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()

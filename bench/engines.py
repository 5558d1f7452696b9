"""Durable steps a second in DBOS or LangGraph. It runs in their own environment: engines.py ENGINE TASKS STEPS

A step is what one of a Conway routine is: three recorded phases, the second of which runs a command.
"""

import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict


def choose():
    return "true"


def execute(command):
    return subprocess.run(["bash", "-c", command], capture_output=True, start_new_session=True).returncode


def evaluate(code):
    assert code == 0
    return True


def dbos(path, steps):
    from dbos import DBOS

    DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{path}", "log_level": "ERROR"})
    first, second, third = (DBOS.step()(phase) for phase in (choose, execute, evaluate))

    @DBOS.workflow()
    def task(number):
        return sum(third(second(first())) for _ in range(steps))

    DBOS.launch()
    return task


def langgraph(path, steps):
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import END, START, StateGraph

    graph = StateGraph(TypedDict("State", {"command": str, "code": int, "done": int}))
    graph.add_node("choose", lambda state: {"command": choose()})
    graph.add_node("execute", lambda state: {"code": execute(state["command"])})
    graph.add_node("evaluate", lambda state: {"done": state["done"] + evaluate(state["code"])})
    for edge in ((START, "choose"), ("choose", "execute"), ("execute", "evaluate")):
        graph.add_edge(*edge)
    graph.add_conditional_edges("evaluate", lambda state: END if state["done"] == steps else "choose")
    app = graph.compile(SqliteSaver(sqlite3.connect(path, check_same_thread=False)))
    return lambda n: app.invoke({"done": 0}, {"configurable": {"thread_id": n}}, durability="sync")["done"]


if __name__ == "__main__":
    count, steps = map(int, sys.argv[2:])
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(count) as pool:
        task = {"dbos": dbos, "langgraph": langgraph}[sys.argv[1]](f"{folder}/state.db", steps)
        task(-1)
        started = time.monotonic()
        assert sum(pool.map(task, range(count))) == count * steps
        print(count * steps / (time.monotonic() - started))

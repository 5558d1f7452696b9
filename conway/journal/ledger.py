"""Money: a model call is reserved at its worst case before it is made, and settled after."""

import time
from dataclasses import dataclass
from typing import Any, Literal

from conway.core.types import Lane, Task
from conway.journal.db import Journal
from conway.settings.core import Budget
from conway.util.text import dollars


@dataclass(frozen=True)
class Account:
    """Who pays for a call. With `sales_day_usd` it comes from that budget, and none of the owner's."""

    purpose: str
    task: Task | None = None
    step_id: int | None = None
    sales_day_usd: float | None = None
    waits: int = 0  # how often in a row this call has already failed

    @property
    def pool(self) -> str:
        if self.sales_day_usd is not None:
            return "sales"
        return "scheduled" if self.task and self.task.lane >= Lane.JOB else "owner"


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0  # with the cached ones
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    web_searches: int = 0

    @property
    def is_plausible(self) -> bool:
        cached = self.cache_read_tokens + self.cache_write_tokens
        return all(0 <= count < 10**9 for count in vars(self).values()) and cached <= self.input_tokens


class OverBudget(Exception):
    """A call does not fit in a budget.

    `busy` means that the money is only tied up in calls in flight, which will soon give most of it back.
    """

    def __init__(self, scope: Literal["task", "day", "busy"], message: str, key: str = "") -> None:
        super().__init__(message)
        self.scope = scope
        self.key = key


def reserve(journal: Journal, budget: Budget, account: Account, model: str, usd: float, day: str, runner: str) -> int:
    task = account.task
    # Durable, or a power cut could forget money that was spent.
    with journal.write(durable=True):
        if task:
            spent, limit = journal.rows("SELECT cost_usd, budget_usd FROM tasks WHERE id = ?", task.root_id)[0]
            limit = budget.task_usd if limit is None else limit
            if spent + usd > limit:
                tree = "task_id IN (SELECT id FROM tasks WHERE root_id = ?)"
                sql = f"SELECT total(cost_usd) FROM calls WHERE state = 'reserved' AND {tree}"
                settled = spent - journal.value(sql, task.root_id)
                message = _too_much("The task's budget", limit, settled, usd)
                raise OverBudget("task" if settled + usd > limit else "busy", message)
        for name, limit, where, values in _day_limits(budget, account):
            spent = journal.value(f"SELECT total(usd) FROM spending WHERE day = ? AND {where}", day, *values)
            if spent + usd > limit:
                sql = f"SELECT total(cost_usd) FROM calls WHERE state = 'reserved' AND day = ? AND {where}"
                settled = spent - journal.value(sql, day, *values)
                scope: Literal["day", "busy"] = "day" if settled + usd > limit else "busy"
                raise OverBudget(scope, _too_much(name, limit, settled, usd), f"budget:{day}:{name}:{limit}")
        return _add_call(journal, account, model, usd, day, "reserved", runner)


def presume(journal: Journal, account: Account, usd: float, day: str) -> int:
    """Charge what the other node may have spent unseen, whatever the budgets say. `settle` corrects it."""
    with journal.write():
        return _add_call(journal, account, "(before a takeover)", usd, day, "lost", "")


def _add_call(journal: Journal, account: Account, model: str, usd: float, day: str, state: str, runner: str) -> int:
    task = account.task
    call = {"task_id": task and task.id, "step_id": account.step_id, "model": model, "day": day, "pool": account.pool}
    call["job"] = (task and task.job) or ""
    _add_to_sums(journal, call, usd, calls=int(state == "reserved"))
    return journal.insert(
        "calls", **call, purpose=account.purpose, state=state, runner=runner, cost_usd=usd, created_at=time.time()
    )


def settle(journal: Journal, call_id: int, usd: float, usage: Usage, error: str | None = None) -> None:
    tokens = {name: count for name, count in vars(usage).items() if name.endswith("_tokens")}
    with journal.write():
        call = dict(journal.rows("SELECT * FROM calls WHERE id = ?", call_id)[0])
        journal.update("calls", call_id, cost_usd=usd, state="settled", error=error, **tokens)
        _add_to_sums(journal, call, usd - call["cost_usd"], calls=0)


def lose(journal: Journal, call_id: int, error: str) -> None:
    """Mark a call as lost. It stays charged in full, since the provider may have billed it."""
    journal.update("calls", call_id, state="lost", error=error)


def lose_all(journal: Journal, runner: str) -> None:
    """Mark a dead runner's calls in flight as lost."""
    journal.run("UPDATE calls SET state = 'lost' WHERE runner = ? AND state = 'reserved'", runner)


def breakdown(journal: Journal, by: Literal["day", "job", "model"], since: str) -> list[dict[str, Any]]:
    sql = f"SELECT {by}, sum(calls) AS calls, round(total(usd), 6) AS usd FROM spending"
    return [dict(row) for row in journal.rows(f"{sql} WHERE day >= ? AND pool != 'sales' GROUP BY 1", since)]


def spent_on(journal: Journal, day: str) -> float:
    return float(journal.value("SELECT round(total(usd), 6) FROM spending WHERE day = ? AND pool != 'sales'", day))


def _day_limits(budget: Budget, account: Account) -> list[tuple[str, float, str, list[str]]]:
    if account.sales_day_usd is not None:
        return [("Today's budget for sales", account.sales_day_usd, "pool = 'sales'", [])]
    limits: list[tuple[str, float, str, list[str]]] = [("Today's budget", budget.day_usd, "pool != 'sales'", [])]
    if account.pool == "scheduled":
        share = budget.day_usd * (1 - budget.owner_share)
        limits.append(("Today's budget for scheduled work", share, "pool = 'scheduled'", []))
    if (task := account.task) and task.job and task.job_day_usd is not None:
        limits.append((f"Today's budget for job {task.job}", task.job_day_usd, "job = ?", [task.job]))
    return limits


def _too_much(name: str, limit: float, spent: float, usd: float) -> str:
    return f"{name} is {dollars(limit)}: {dollars(spent)} is spent, and the next call could cost {dollars(usd)}."


def _add_to_sums(journal: Journal, call: dict[str, Any], more: float, calls: int) -> None:
    """Carry a change in a call's cost into every sum that holds it."""
    journal.run(
        "INSERT INTO spending VALUES (?, ?, ?, ?, ?5, ?6) "
        "ON CONFLICT DO UPDATE SET calls = calls + ?5, usd = round(usd + ?6, 10)",
        call["day"], call["pool"], call["job"], call["model"], calls, more,
    )  # fmt: skip
    add = "SET cost_usd = abs(round(cost_usd + ?, 10)) WHERE id = ?"
    journal.run(f"UPDATE steps {add}", more, call["step_id"])
    task_id = call["task_id"]
    while task_id:
        task_id = journal.value(f"UPDATE tasks {add} RETURNING parent_id", more, task_id)

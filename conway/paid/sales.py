"""What Conway has sold."""

import time
from dataclasses import dataclass
from typing import Any

from conway.journal.db import Journal

KEEP_INVOICES = 3600  # seconds

DAYS = """
SELECT day, sum(calls) AS calls, sum(sats) AS sats, round(total(usdc) / 1e6, 6) AS usdc,
       round(total(gross), 8) AS gross_usd, round(total(cost), 8) AS cost_usd,
       round(total(gross) - total(cost), 8) AS net_usd
FROM (
    SELECT day, calls, (rail = 'lightning') * amount AS sats, (rail = 'usdc') * amount AS usdc,
           gross_usd AS gross, 0 AS cost FROM takings WHERE day >= ?1
    UNION ALL SELECT day, 0, 0, 0, 0, usd FROM spending WHERE day >= ?1 AND pool = 'sales'
) GROUP BY day ORDER BY day
"""


@dataclass(frozen=True)
class Payment:
    claim: str  # the same for every spelling of one payment
    rail: str  # usdc or lightning
    question: str  # the query's hash
    proof: str  # the hash of what the buyer showed
    payer: str | None
    amount: int  # in millionths of a dollar, or in sats
    gross_usd: float


@dataclass(frozen=True)
class Sale(Payment):
    id: int
    receipt: dict[str, Any]  # empty until the money has moved
    answer: dict[str, Any]  # empty until the model has answered


@dataclass(frozen=True)
class Invoice:
    payment_hash: str
    bolt11: str
    currency: str
    payee: str
    sats: int
    request_hash: str
    question: str
    root_key: str
    created_at: int


def find(journal: Journal, claim: str) -> Sale | None:
    return journal.one(Sale, "SELECT * FROM sales WHERE claim = ?", claim)


def claim(journal: Journal, payment: Payment) -> Sale:
    """The table's unique key lets this succeed once for a payment."""
    with journal.write(durable=True):
        sale_id = journal.insert("sales", **vars(payment), created_at=time.time())
    return Sale(**vars(payment), id=sale_id, receipt={}, answer={})


def settle(journal: Journal, sale: Sale, receipt: dict[str, Any], day: str) -> None:
    """The money has moved. This is made durable with the model call's reservation, which comes next."""
    with journal.write():
        if not journal.run("UPDATE sales SET receipt = ? WHERE id = ? AND receipt = '{}'", receipt, sale.id):
            return
        journal.run(
            "INSERT INTO takings VALUES (?, ?, 1, ?3, ?4) ON CONFLICT DO UPDATE "
            "SET calls = calls + 1, amount = amount + ?3, gross_usd = round(gross_usd + ?4, 10)",
            day, sale.rail, sale.amount, sale.gross_usd,
        )  # fmt: skip
        if sale.payer:
            journal.run("REPLACE INTO payers VALUES (?, ?)", sale.payer, day)


def drop(journal: Journal, sale: Sale) -> None:
    """The money certainly did not move."""
    journal.run("DELETE FROM sales WHERE id = ? AND receipt = '{}'", sale.id)


def risk(journal: Journal, sale: Sale, usd: float) -> bool:
    """Count a model call against the payment, if that still covers it. A negative sum takes one back."""
    sql = "UPDATE sales SET risked_usd = round(risked_usd + ?1, 10) WHERE id = ?2 AND risked_usd + ?1 < gross_usd"
    return bool(journal.run(sql, usd, sale.id))


def spent_on(journal: Journal, day: str) -> float:
    return float(journal.value("SELECT total(usd) FROM spending WHERE day = ? AND pool = 'sales'", day))


def offer(journal: Journal, invoice: Invoice) -> None:
    with journal.write(durable=True):
        journal.run("DELETE FROM invoices WHERE created_at < ?", time.time() - KEEP_INVOICES)
        journal.insert("invoices", **vars(invoice))


def offered(journal: Journal, payment_hash: str) -> Invoice | None:
    return journal.one(Invoice, "SELECT * FROM invoices WHERE payment_hash = ?", payment_hash)


def offered_since(journal: Journal, when: float) -> int:
    return int(journal.value("SELECT count(*) FROM invoices WHERE created_at >= ?", when))


def redeem(journal: Journal, invoice: Invoice, payment: Payment, receipt: dict[str, Any], day: str) -> None:
    """Turn a paid invoice into a sale."""
    with journal.write(durable=True):
        journal.run("DELETE FROM invoices WHERE payment_hash = ?", invoice.payment_hash)
        settle(journal, claim(journal, payment), receipt, day)


def earnings(journal: Journal, since: str) -> dict[str, Any]:
    """The totals from an ISO day on, and the same for each day under `by_day`."""
    days = [dict(row) for row in journal.rows(DAYS, since)]
    names = ("calls", "sats", "usdc", "gross_usd", "cost_usd", "net_usd")
    totals = {name: round(sum(day[name] for day in days), 8) for name in names}
    payers = journal.value("SELECT count(*) FROM payers WHERE last_day >= ?", since)
    return totals | {"payers": payers, "by_day": days}

"""What Conway has sold."""

from typing import Any

from conway.journal.db import Journal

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


def earnings(journal: Journal, since: str) -> dict[str, Any]:
    """The totals from an ISO day on, and the same for each day under `by_day`."""
    days = [dict(row) for row in journal.rows(DAYS, since)]
    names = ("calls", "sats", "usdc", "gross_usd", "cost_usd", "net_usd")
    totals = {name: round(sum(day[name] for day in days), 8) for name in names}
    payers = journal.value("SELECT count(*) FROM payers WHERE last_day >= ?", since)
    return totals | {"payers": payers, "by_day": days}

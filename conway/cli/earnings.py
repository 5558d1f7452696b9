"""`conway earnings`."""

from typing import Annotated

import typer

from conway.cli.output import Json, emit, progress, runtime, say, table
from conway.util.text import dollars

app = typer.Typer()


@app.command()
def earnings(
    days: Annotated[int, typer.Option(min=1, max=36500, help="How many days back.")] = 30,
    as_json: Json = False,
) -> None:
    """Show the income and the model cost of the paid endpoint."""
    from conway.journal.views import last_days
    from conway.paid import sales

    rt = runtime()
    found = sales.earnings(rt.journal, last_days(rt.today(), days)[0].isoformat())
    if as_json:
        return emit(found)
    if not found["by_day"]:
        hint = "" if rt.settings.paid.selling else " Selling is off until [paid] has pay_to or node."
        return progress(f"No sales in the last {days} days.{hint}")
    money = ("gross_usd", "cost_usd", "net_usd")
    rows = [
        (row["day"], row["calls"], f"{row['usdc']:.4f}", row["sats"], *(dollars(row[name]) for name in money))
        for row in (*found["by_day"], {**found, "day": "Total"})
    ]
    table(("DAY", "CALLS", "USDC", "SATS", "GROSS", "MODEL COST", "NET"), rows)
    return say(f"Distinct payers in USDC: {found['payers']}. Lightning does not say who paid.")

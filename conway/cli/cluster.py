"""The commands for the cluster as a whole."""

import typer

from conway.cli.output import Json, emit, progress, runtime, say

app = typer.Typer()
CHECKED_UP_TO = 30_000_000  # bytes of a journal that `status` reads whole; `conway up` checks any


@app.command()
def up() -> None:
    """Run Conway in the foreground until Ctrl-C."""
    from conway.daemon.up import up

    up(runtime())


@app.command()
def down() -> None:
    """Stop Conway, letting running commands finish."""
    from conway.daemon.up import down
    from conway.replication.failover import control
    from conway.settings.home import Home

    pair = control.status(home := Home())
    progress("Conway has stopped." if down(home) else "Conway is not up.")
    if pair and pair["role"] == "primary" and pair["armed"]:
        progress("The standby will take over. To stop all work instead, use `conway pause`.", "yellow")


@app.command()
def status(as_json: Json = False) -> None:
    """Show whether Conway is up, and what is wrong."""
    from conway.journal import faults
    from conway.owner.status import lines, status

    rt = runtime()
    if rt.home.journal.stat().st_size < CHECKED_UP_TO:
        faults.check(rt.home, 0.1)
    found = status(rt)
    if as_json:
        return emit(found)
    for text, colour in lines(found):
        say(text, colour)
    return None


@app.command()
def pause() -> None:
    """Start no new step until `conway resume`."""
    from conway.owner import answers

    progress(answers.pause(runtime(), True))


@app.command()
def resume() -> None:
    """Let steps start again after `conway pause`."""
    from conway.owner import answers

    progress(answers.pause(runtime(), False))

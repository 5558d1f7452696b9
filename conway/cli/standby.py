"""The commands for the backup and the standby."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from conway.cli.output import Json, emit, progress, runtime, say
from conway.settings.home import expand

app = typer.Typer()
standby = typer.Typer(help="Set up and run a cold standby.", no_args_is_help=True)
app.add_typer(standby, name="standby")


@standby.command()
def init(
    target: Annotated[str, typer.Argument(metavar="USER@HOST[:PORT]", help="Your own SSH login on the standby.")],
    identity: Annotated[Path | None, typer.Option("--identity", "-i", metavar="FILE", help="Your SSH key.")] = None,
    ssh_config: Annotated[Path | None, typer.Option(metavar="FILE", help="In place of ~/.ssh/config.")] = None,
    program: Annotated[str, typer.Option(metavar="PATH", help="The conway command on the standby.")] = "conway",
) -> None:
    """On the primary: pair it with a standby."""
    from conway.replication.failover import pairing

    given = {"-i": identity, "-F": ssh_config}
    options = [word for flag, path in given.items() if path for word in (flag, str(expand(path).absolute()))]
    progress(pairing.init(runtime(), target, options, program))


@standby.command()
def run() -> None:
    """On the standby: watch the primary, and take over if it fails."""
    from conway.daemon.up import stand_by

    stand_by(runtime())


@standby.command()
def sync() -> None:
    """On the primary: copy your keys to the standby, over SSH."""
    from conway.replication.failover import pairing

    names = pairing.sync(runtime())
    progress(f"The standby now has: {', '.join(names)}" if names else "There are no keys, here or on the standby.")


@standby.command()
def detach(
    force: Annotated[bool, typer.Option("--force", help="Even if it is unreachable. It must be off.")] = False,
) -> None:
    """On the primary: go on without a standby."""
    from conway.replication.failover import commands

    progress(commands.detach(runtime(), force))


@standby.command(hidden=True)
def accept() -> None:
    """What init runs on the standby."""
    from conway.replication.failover import pairing

    emit(pairing.accept(runtime(), json.load(sys.stdin)))


@standby.command(hidden=True)
def receive() -> None:
    """What sync runs on the standby."""
    from conway.replication.failover import pairing
    from conway.settings.home import Home

    emit(pairing.receive(Home(), json.load(sys.stdin)))


@app.command()
def promote(
    force: Annotated[bool, typer.Option("--force", help="Even if it is not armed. The primary must be off.")] = False,
) -> None:
    """Move the work to the standby. It stays there until failback."""
    from conway.replication.failover import commands
    from conway.settings.home import Home

    commands.promote(Home(), force, progress)
    progress("The standby is active.", "green")


@app.command()
def failback() -> None:
    """Move the work back to the primary."""
    from conway.replication.failover import commands
    from conway.settings.home import Home

    commands.failback(Home(), progress)
    progress("The primary is active.", "green")


@app.command()
def drill(
    local: Annotated[bool, typer.Option("--local", help="Use two throwaway nodes on this machine.")] = False,
    as_json: Json = False,
) -> None:
    """Rehearse a takeover and a failback. Exits with 1 if anything was lost or repeated."""
    from conway.replication.drill.run import drill_locally, drill_pair

    rt = runtime()
    found = drill_locally(rt.settings.failover, progress) if local else drill_pair(rt, progress)
    if as_json:
        emit(found)
    else:
        say(f"The standby was working after {found['promoted_s']} s. Failback took {found['failback_s']} s.")
        if local:
            say(f"{found['effects']} effects: {found['lost']} lost, {found['repeated']} repeated.")
        else:
            say("These could not run on the standby:" if found["obstacles"] else "Nothing was found lacking there.")
            for line in found["obstacles"]:
                say(f"- {line}")
    raise typer.Exit(1 if found.get("lost") or found.get("repeated") else 0)


@app.command()
def restore(
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="A time such as 2027-03-01T14:30, or an age such as 2h.")
    ] = None,
    source: Annotated[str | None, typer.Option("--from", metavar="URL", help="Default: failover.backup_url.")] = None,
    last_good: Annotated[bool, typer.Option("--last-good", help="If the latest state is damaged.")] = False,
    as_json: Json = False,
) -> None:
    """Replace the journal with its backup. The old one is kept."""
    from conway.errors import ConwayError
    from conway.replication.restore import restore as restore_backup
    from conway.settings.home import Home
    from conway.settings.load import load

    config = load(Home())  # and no more, since the journal may be unreadable
    try:
        done = restore_backup(config, source, at, last_good)
    except ConwayError as error:
        raise ConwayError(config.secrets.mask(str(error))) from None
    if as_json:
        paths = {"kept": done.kept and str(done.kept), "beside": [str(path) for path in done.beside]}
        return emit({"tasks": done.tasks, "waiting": done.waiting} | paths)
    progress(f"Tasks restored: {done.tasks}." + (f" The old journal is kept as {done.kept}." if done.kept else ""))
    if done.kept_files:
        progress(f"Files from the backup have replaced this machine's, which are kept in {done.kept_files}.")
    for path in done.beside:
        progress(f"A file from the backup is saved as {path}. Look it over, and move it into place.", "yellow")
    if done.waiting:
        progress(f"Open tasks may have run since, so they wait for you: {done.waiting}. See `conway tasks`.", "yellow")
    return None

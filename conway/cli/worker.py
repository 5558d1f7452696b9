"""`conway worker`."""

from typing import Annotated

import typer

from conway.errors import ConwayError

app = typer.Typer()


@app.command()
def worker(
    name: Annotated[str | None, typer.Argument(help="Default: the setting worker.name.", show_default=False)] = None,
) -> None:
    """On another machine, run the commands of tasks whose node is NAME."""
    from conway.cluster.remote import work
    from conway.settings.home import Home
    from conway.settings.load import load

    config = load(Home())
    if not (name := name or config.settings.worker.name):
        raise ConwayError("Give this worker a name, which tasks then use as their node: conway worker NAME")
    work(config, name)

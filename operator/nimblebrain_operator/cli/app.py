"""The one command, installed as `nimblebrain-operator` and as `kubectl-nimblebrain`."""

import sys
from typing import Annotated

import typer

from nimblebrain_operator.cli import directory, export, manifests, ring, run, secrets
from nimblebrain_operator.cli.options import group, option
from nimblebrain_operator.cli.output import say
from nimblebrain_operator.errors import UserError, describe

app = group("Manage NimbleBrain workspaces, connectors and sealed secrets from Kubernetes.")
app.command()(run.run)
app.add_typer(ring.app, name="ring")
app.add_typer(secrets.app, name="secrets")
app.command()(directory.sweep)
app.command()(directory.check)
app.command()(export.export)
app.command()(manifests.validate)
app.command("plan", help="Show what applying manifests would change. Prints no value.")(manifests.plan)
app.command("apply", help="Apply manifests to a work directory, with no cluster.")(manifests.apply)
app.command()(run.release)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(version("nimblebrain-operator"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, option("Print the version.", "--version", callback=_print_version, is_eager=True)] = False,
) -> None:
    pass


def main() -> None:
    try:
        app()
    except (UserError, OSError) as error:
        say(f"Error: {describe(error)}", err=True)
        sys.exit(1)

"""The command line. Commands import the library when they run, so that ``--help`` is quick."""

import typer

from shallowfast.cli._demo import demo

app = typer.Typer(add_completion=False, no_args_is_help=True)


@app.callback()
def main() -> None:
    """Image features and classifiers that train in seconds on a CPU."""


app.command()(demo)

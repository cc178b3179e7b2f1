"""The command line. The library's names load on first use, so that ``--help`` is quick."""

import typer

from shallowfast.cli._demo import demo
from shallowfast.cli._errors import with_plain_errors
from shallowfast.cli._evaluate import evaluate
from shallowfast.cli._extract import extract
from shallowfast.cli._info import info
from shallowfast.cli._inspect import inspect
from shallowfast.cli._predict import predict
from shallowfast.cli._train import train

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


@app.callback()
def main() -> None:
    """Image features and classifiers that train in seconds on a CPU.

    \b
    With one folder of images per class:
      shallowfast train photos -o model.safetensors
      shallowfast predict model.safetensors new-photos > labels.csv
    """


for command in (train, evaluate, predict, extract, inspect, info, demo):
    app.command()(with_plain_errors(command))

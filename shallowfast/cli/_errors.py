"""How a command ends: one line for an error, and an exit code that says which kind."""

import functools
import os
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import typer

from shallowfast.cli._output import note

FAILED, SOME_IMAGES_FAILED = 1, 3
_INTERRUPTED, _PIPE_CLOSED = 128 + signal.SIGINT, 141  # as a shell reports these signals


def with_plain_errors(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**options: Any) -> None:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
                # Pillow's are about metadata, or about a size that is then refused by name.
                warnings.filterwarnings("ignore", module=r"PIL\.")
                command(**options)
        except (typer.Exit, typer.BadParameter):
            raise
        except KeyboardInterrupt:
            note("Interrupted.")
            raise typer.Exit(_INTERRUPTED) from None
        except BrokenPipeError:
            _drop_unwritten_output()
            raise typer.Exit(_PIPE_CLOSED) from None
        except Exception as error:
            if os.environ.get("SHALLOWFAST_TRACEBACK"):
                raise
            note(f"Error: {' '.join(_describe(error).splitlines())}")
            _drop_unwritten_output()
            raise typer.Exit(FAILED) from None

    return run


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, ValueError | OSError | ImportError):
        return str(error)
    return f"{type(error).__name__}: {error} (set SHALLOWFAST_TRACEBACK=1 to see where)"


def _drop_unwritten_output() -> None:
    """Keep Python from failing again, with a second message, when it flushes at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

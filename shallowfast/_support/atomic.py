"""Writing a file so that readers see the old content or the new, never a part."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Give a binary file that takes the place of `path` if the block succeeds.

    On any failure, what was at `path` stays. As with `open`, a link is followed, a
    new file respects the umask and an old one keeps its permissions. A process that
    is killed leaves a hidden ".shallowfast-*.partial" file beside the target.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        # A rename would replace a device or a pipe rather than write to it.
        raise OSError(f"{os.fspath(path)} is not a regular file.")
    partial = target.with_name(f".shallowfast-{secrets.token_hex(8)}.partial")
    try:
        file = partial.open("xb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        with file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)

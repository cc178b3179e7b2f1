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

    On any failure, what was at `path` stays. As with `open`, a link is followed, a write-protected
    file is refused, a new file respects the umask and an old one keeps its permissions. If the
    finished file cannot replace the old one, it is kept beside it, and the error names both. A
    process that is killed leaves a hidden ".shallowfast-*.partial" file beside the target.
    """
    target, token = Path(os.path.realpath(path)), secrets.token_hex(8)
    if target.exists() and not target.is_file():
        # A rename would replace a device or a pipe rather than write to it.
        raise OSError(f"{os.fspath(path)} is not a regular file.")
    partial = target.with_name(f".shallowfast-{token}.partial")
    try:
        with suppress(FileNotFoundError):  # A rename would ignore the file's own permissions.
            os.close(os.open(target, os.O_WRONLY))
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
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
    try:
        partial.replace(target)
    except OSError as error:  # On Windows, for one, when another program has the target open.
        with suppress(OSError):
            partial = partial.rename(target.with_name(f"{target.name}.{token[:8]}.new"))
        kept = f". The new content is in {partial}. Not replaced" if partial.exists() else ""
        raise OSError(error.errno, f"{error.strerror}{kept}", os.fspath(path)) from None
    _sync_folder(target.parent)


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut, where the system can open and sync a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

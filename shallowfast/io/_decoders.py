"""Decoding on several cores.

Pillow holds the GIL for nearly all of a small file, so threads alone decode no faster than one.
Given many such files, all threads but one hand theirs to a process each. These are plain children
on pipes: unlike those of a process pool, they need no ``__main__`` guard and no ``fork``, and they
end with their parent however that ends.
"""

import contextlib
import math
import os
import pickle
import subprocess
import sys
import threading
import warnings
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from shallowfast.io._decoding import Decoded, Items, decode
from shallowfast.io._ordered import in_order
from shallowfast.io._preparation import Preparation

# Starting a process takes as long as decoding some 2,000 small files.
FILES_A_PROCESS = 2500
# Each 4 kB of a file keep one more thread busy outside the GIL, and threads need no pipe.
_BYTES_A_THREAD = 4096
_PIECE_FILES, _LEAST_PIECE_BYTES = 64, 2**15


@dataclass(frozen=True)
class Crew:
    threads: int
    n_processes: int  # that so many of the threads hand their files to
    piece_size: int  # the images that a thread takes at a time

    @classmethod
    def for_images(cls, n_images: int, n_files: int, file_bytes: float, threads: int) -> "Crew":
        """Hire the threads and processes that repay their cost, for files of a typical size."""
        is_frozen = getattr(sys, "frozen", False)  # Its executable is no Python.
        is_served = is_frozen or file_bytes > threads * _BYTES_A_THREAD
        n_processes = 0 if is_served else min(threads - 1, n_files // FILES_A_PROCESS)
        fewest = 1
        if file_bytes:  # More threads would only queue for the GIL.
            threads = min(threads, 1 + n_processes + round(file_bytes / _BYTES_A_THREAD))
            fewest = math.ceil(_LEAST_PIECE_BYTES / file_bytes)
        return cls(threads, n_processes, min(max(fewest, n_images // (8 * threads)), _PIECE_FILES))


def decode_ahead(
    pieces: Iterable[Items], preparation: Preparation, crew: Crew, ahead: int
) -> Generator[Decoded, None, None]:
    """Yield each piece decoded, while at most ``ahead`` more are being worked on."""
    threads, n_processes = crew.threads, crew.n_processes
    cancelled, own = threading.Event(), threading.local()
    processes = [_Process() for _ in range(n_processes)]
    unclaimed = [None] * (threads - n_processes) + processes

    def claim() -> None:
        own.process = unclaimed.pop()

    def work(items: Items) -> Decoded:
        if own.process is None or not isinstance(items, list):
            return decode(items, preparation, cancelled.is_set)
        return own.process.decode(items, preparation)

    pool = ThreadPoolExecutor(threads, initializer=claim)
    try:
        yield from in_order((pool.submit(work, items) for items in pieces), ahead)
    finally:
        cancelled.set()
        for process in processes:
            process.child.kill()
        pool.shutdown(cancel_futures=True)
        for process in processes:
            process.close()


class _Process:
    def __init__(self) -> None:
        self.child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is the parent's to answer.
        )

    def decode(self, items: Items, preparation: Preparation) -> Decoded:
        assert self.child.stdin is not None
        assert self.child.stdout is not None
        try:
            pickle.dump((items, preparation), self.child.stdin, pickle.HIGHEST_PROTOCOL)
            self.child.stdin.flush()
            return pickle.load(self.child.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise ChildProcessError(
                f"A decoding process ended with status {self.child.wait()}, at one of the "
                f"{len(items)} files from {items[0]} on."
            ) from None

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError), self.child:
            pass


def _serve() -> None:
    warnings.simplefilter("ignore")
    with contextlib.suppress(EOFError):
        while True:
            decoded = decode(*pickle.load(sys.stdin.buffer))
            pickle.dump(decoded, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()

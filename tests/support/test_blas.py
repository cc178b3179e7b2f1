import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS)
from threadpoolctl import ThreadpoolController, threadpool_limits

from shallowfast._support import blas
from shallowfast._support.blas import serial_blas
from shallowfast._support.tasks import map_tasks

LIBRARIES = ThreadpoolController().select(user_api="blas")


def counts():
    return {library["num_threads"] for library in LIBRARIES.info()}


@pytest.fixture
def three_threads():
    """Start from a limit other than 1, which no thread owns."""
    if {x.get("threading_layer") for x in LIBRARIES.info()} != {"pthreads"}:
        pytest.skip("this BLAS has no process-wide limit")

    def set_limit(count):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(LIBRARIES.limit, limits=count).result()

    before = max(counts())
    set_limit(3)
    yield
    set_limit(before)


@pytest.fixture
def other_thread():
    with ThreadPoolExecutor(1) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def test_the_last_of_two_threads_restores_the_limit(three_threads, other_thread):
    theirs = serial_blas()
    with serial_blas():
        other_thread(theirs.__enter__)
    assert counts() == {1}
    other_thread(theirs.__exit__, None, None, None)
    assert counts() == {3}


def test_a_block_leaves_the_limit_to_other_threads(three_threads, other_thread):
    with serial_blas():
        pass
    assert other_thread(serial_blas()(counts)) == {1}
    assert other_thread(threadpool_limits.wrap(2)(counts)) == {2}


def test_a_block_works_while_another_thread_has_set_a_limit(three_threads, other_thread):
    with threadpool_limits(2):
        assert other_thread(serial_blas()(counts)) == {1}
        assert counts() == {2}
    assert counts() == {3}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_child_does_not_inherit_another_threads_block(three_threads, other_thread):
    theirs = serial_blas()
    other_thread(theirs.__enter__)
    if (child := os.fork()) == 0:
        os._exit(int([counts(), serial_blas()(counts)(), counts()] != [{3}, {1}, {3}]))
    other_thread(theirs.__exit__, None, None, None)
    assert os.waitpid(child, 0)[1] == 0


def test_tasks_lower_a_limit_that_each_thread_has_for_itself(monkeypatch):
    own = threading.local()
    limit = blas._Limit(lambda: getattr(own, "count", 8), lambda n: setattr(own, "count", n))
    monkeypatch.setattr(blas, "_limits", lambda: ([], [limit]))
    assert map_tasks(lambda _: limit.get(), range(4), 2) == [1] * 4
    assert limit.get() == 8

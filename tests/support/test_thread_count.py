import os
import subprocess
import sys

import pytest
import threadpoolctl

from shallowfast._support.tasks import map_tasks
from shallowfast._support.threads import thread_count, using_jobs


def run_python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )


def test_environment_forces_the_instruction_set(isa):
    code = "import shallowfast as sf; print(sf.instruction_set())"
    assert run_python(code, SHALLOWFAST_ISA=isa).stdout.strip() == isa


def test_unknown_instruction_set_is_named():
    result = run_python("import shallowfast", SHALLOWFAST_ISA="mmx")
    assert "'mmx' is not one that this CPU runs: baseline" in result.stderr


def test_default_threads_follow_threadpoolctl():
    default = thread_count(None)
    with threadpoolctl.threadpool_limits(1):
        assert thread_count(None) == 1
        assert thread_count(3) == 3
    assert thread_count(None) == default


def test_default_threads_follow_openmp():
    code = "from shallowfast._support.threads import thread_count as f; print(f(None), f(-1))"
    assert run_python(code, OMP_NUM_THREADS="1").stdout.split() == ["1", "1"]


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2"])
def test_bad_n_jobs(n_jobs):
    with pytest.raises(ValueError, match="n_jobs"):
        thread_count(n_jobs)


def test_the_first_threadpool_limits_block_reaches_the_kernels():
    code = """
import shallowfast, threadpoolctl
with threadpoolctl.threadpool_limits(7):
    from shallowfast._support.threads import thread_count
    print(thread_count(None))
"""
    assert run_python(code).stdout.strip() == "7"


def test_an_owner_sets_the_threads_of_its_parts_and_their_tasks():
    with using_jobs(5), using_jobs(None), using_jobs(2):
        assert map_tasks(thread_count, [None, 1, 3], 2) == [5, 5, 5]
    assert thread_count(3) == 3


def test_the_support_modules_import_no_large_library():
    code = """
import importlib, pkgutil, sys, shallowfast._support as support
for module in pkgutil.iter_modules(support.__path__):
    importlib.import_module(f"shallowfast._support.{module.name}")
support.threads.thread_count(None)
print({"joblib", "psutil", "rich", "scipy", "sklearn"} & set(sys.modules))
"""
    assert run_python(code).stdout.strip() == "set()"

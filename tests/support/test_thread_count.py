import os
import subprocess
import sys

import pytest
import threadpoolctl

from shallowfast._support import runtime as _runtime


def run_python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )


def test_environment_forces_the_instruction_set(isa):
    code = "import shallowfast as sf; print(sf.instruction_set())"
    assert run_python(code, SHALLOWFAST_ISA=isa).stdout.strip() == isa


def test_unknown_instruction_set_is_named():
    result = run_python(
        "import shallowfast.ops, shallowfast._support.runtime", SHALLOWFAST_ISA="mmx"
    )
    assert "'mmx' is not one that this CPU runs: baseline" in result.stderr


def test_default_threads_follow_threadpoolctl_and_openmp(monkeypatch):
    default = _runtime.thread_count(None)
    with threadpoolctl.threadpool_limits(1):
        assert _runtime.thread_count(None) == 1
        assert _runtime.thread_count(3) == 3
    assert _runtime.thread_count(None) == default
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert _runtime.thread_count(None) == _runtime.thread_count(-1) == 1


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2"])
def test_bad_n_jobs(n_jobs):
    with pytest.raises(ValueError, match="n_jobs"):
        _runtime.thread_count(n_jobs)


def test_overlapping_serial_blas_blocks_restore_the_limit():
    def blas_threads():
        return {library["num_threads"] for library in _runtime._blas_libraries().info()}

    before = blas_threads()
    first, second = _runtime.serial_blas(), _runtime.serial_blas()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert blas_threads() <= {1}
    second.__exit__(None, None, None)
    assert blas_threads() == before

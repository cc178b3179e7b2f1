import numpy as np
import pytest

from shallowfast import _core
from shallowfast._support.threads import thread_count


def pytest_xdist_auto_num_workers(config):
    """Share the whole suite among a few processes. Tests that are named run in this one."""
    is_whole_suite = config.args_source == pytest.Config.ArgsSource.TESTPATHS
    return min(thread_count(None), 4) if is_whole_suite else 0


@pytest.fixture(params=["baseline", "avx2", "avx512"])
def isa(request):
    """Run a test on each instruction set."""
    if request.param not in _core.supported_isas():
        pytest.skip(f"this CPU has no {request.param}")
    before = _core.active_isa()
    _core.set_isa(request.param)
    yield request.param
    _core.set_isa(before)


@pytest.fixture
def rng():
    return np.random.default_rng(0)

import numpy as np
import pytest

from shallowfast import _core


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

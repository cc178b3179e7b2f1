"""Living in a real program: threads, fork, Ctrl-C, other runtimes, the command line."""

import importlib.util
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

import oracles
import shallowfast as sf
from shallowfast.cli import app

PRELUDE = """
import os, signal, threading
import numpy as np
import shallowfast as sf
X = np.random.default_rng(0).integers(0, 256, (1200, 16, 16), dtype=np.uint8)
def work():
    model = sf.ShallowClassifier(sf.PCANet((4, 6), 3, 8), n_jobs=2).fit(X, np.arange(1200) % 3)
    return model.decision_function(X).tobytes()
"""


def run(code):
    script = PRELUDE + textwrap.dedent(code)
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_calls_from_several_threads():
    X, y = oracles.textures(300)
    shared = sf.ShallowClassifier(sf.PCANet((4, 6), 3, 8)).fit(X, y)

    def work(index):
        model = shared if index % 2 else sf.ShallowClassifier(sf.PCANet((4, 6), 3, 8)).fit(X, y)
        return model.decision_function(X)

    with ThreadPoolExecutor(4) as pool:
        for scores in pool.map(work, range(12)):
            assert_array_equal(scores, shared.decision_function(X))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_calls_after_fork():
    code = """
        before = work()
        if (child := os.fork()) == 0:
            os._exit(int(work() != before))
        print(os.waitpid(child, 0)[1])
    """
    assert run(code) == "0"


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
def test_calls_beside_torch():
    code = """
        before = work()
        import torch
        torch.ones(500, 500) @ torch.ones(500, 500)
        print(work() == before)
    """
    assert run(code) == "True"


def test_ctrl_c_ends_a_call_that_would_take_an_hour():
    code = """
        endless = np.broadcast_to(X[0, 0, 0], (10**6, 4000, 4000))
        moments = sf.ops.patch_moments  # imported before the signal comes
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        try:
            moments(endless, 1, n_jobs=2)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run(code) == "interrupted"


def test_ctrl_c_ends_the_pooling_of_one_huge_image():
    code = """
        net = sf.CosineCKN(20000, 9, n_patches=100, norm=None, n_jobs=2).fit(X[:2])
        endless = np.broadcast_to(X[0, :1, :1], (1, 8000, 8000))
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
        try:
            net.transform(endless)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run(code) == "interrupted"


def test_demo():
    result = CliRunner().invoke(app, ["demo"])
    assert result.exit_code == 0
    assert float(result.output.split("Accuracy: ")[1].split("%")[0]) > 97
    assert f"Instruction set: {sf.instruction_set()}" in result.output

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oracles_pooled as oracles
from shallowfast.features.pooled._autoencoder import Objective, Penalties

PENALTIES = (0.03, 0.1, 2.0)


def make_problem(rng, samples, size, units, threads=1):
    clean = rng.normal(size=(samples, size)).astype(np.float32)
    noisy = clean * (rng.random(clean.shape) < 0.5)
    objective = Objective(noisy, clean, units, Penalties(*PENALTIES), threads)
    parameters = objective.start(rng)
    # Units that are always off or always on reach both guards of the KL term.
    objective.unpack(parameters)[0][:, -1] = np.resize([0.0, -3, 0.3, 3], units)
    objective.unpack(parameters)[2][:] = rng.normal(size=size)

    def loss(at):
        return oracles.autoencoder_loss(*objective.unpack(at), noisy, clean, *PENALTIES)

    return objective, parameters, loss


@pytest.mark.parametrize(
    ("samples", "size", "units"), [(1, 1, 1), (40, 15, 5), (300, 16, 53), (530, 250, 7)]
)
def test_loss_and_gradient_equal_finite_differences(isa, rng, samples, size, units):
    objective, parameters, loss = make_problem(rng, samples, size, units)
    objective(parameters * 2)  # an earlier call must leave no trace
    value, gradient = objective(parameters)
    assert value == pytest.approx(loss(parameters), rel=1e-5)
    for places in objective.unpack(np.arange(len(parameters))):
        for place in {*rng.choice(places.ravel(), 12), places.flat[-1]}:
            step = 1e-6 * (np.arange(len(parameters)) == place)
            slope = (loss(parameters + step) - loss(parameters - step)) / 2e-6
            assert_allclose(gradient[place], slope, rtol=1e-3, atol=1e-5)


def test_threads_do_not_change_the_gradient():
    results = []
    for threads in (1, 3):
        objective, parameters, _ = make_problem(np.random.default_rng(0), 3000, 40, 200, threads)
        results.append(np.hstack(objective(parameters)))
    assert_array_equal(*results)

"""The denoising sparse autoencoder: its objective, and training by L-BFGS."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize
from sklearn.exceptions import ConvergenceWarning

from shallowfast import _core
from shallowfast._linalg.matrices import aligned_zeros
from shallowfast._support.memory import require_memory

SLOPE = 0.01
# The KL term is exact until a mean is this share of the way from 0 or 1 to its target.
_GUARD = 0.2
_HISTORY = 5


@dataclass(frozen=True)
class Penalties:
    weight_decay: float
    sparsity: float
    sparsity_weight: float


def guarded_divergence(means: np.ndarray, target: float) -> tuple[float, np.ndarray]:
    """Return Σ KL(target ‖ mean) and its gradient.

    A leaky unit's mean can leave (0, 1), so near either end the curve goes on as a parabola.
    """
    inside = np.clip(means, _GUARD * target, 1 - _GUARD * (1 - target))
    on, off, excess = target / inside, (1 - target) / (1 - inside), means - inside
    slope, curvature = off - on, on / inside + off / (1 - inside)
    values = target * np.log(on) + (1 - target) * np.log(off)
    return float(
        np.sum(values + excess * (slope + curvature * excess / 2))
    ), slope + curvature * excess


def _padded(values: np.ndarray, width: int) -> np.ndarray:
    padded = aligned_zeros((len(values), width))
    padded[:, : values.shape[1]] = values
    return padded


class Objective:
    """The loss and its gradient, as functions of one vector of parameters (see `unpack`)."""

    def __init__(
        self, noisy: np.ndarray, clean: np.ndarray, units: int, penalties: Penalties, threads: int
    ) -> None:
        self.samples, self.size = clean.shape
        self.units, self.penalties, self.threads = units, penalties, threads
        # A column of ones carries the biases.
        self.width = -(-(self.size + 1) // 16) * 16
        inputs = _padded(noisy, self.width)
        inputs[:, self.size] = 1
        self.mean_input = inputs[:, : self.size + 1].mean(axis=0, dtype=np.float64)
        self.sums = _core.Autoencoder(inputs, _padded(clean, self.width), self.size + 1, units)

    def unpack(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return views of the encoder with its biases last, the decoder, and the output's bias."""
        encoder, decoder, bias = np.split(parameters, [self.units * (self.size + 1), -self.size])
        return encoder.reshape(self.units, -1), decoder.reshape(self.units, -1), bias

    def __call__(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        size, units, samples, penalties = self.size, self.units, self.samples, self.penalties
        encoder, decoder, bias = self.unpack(parameters)
        # LReLU(a) = SLOPE a + (1 − SLOPE) max(a, 0). The first term folds into a small matrix.
        first, second = _padded(encoder, self.width), _padded(decoder, self.width)
        linear = SLOPE * (first[:, : size + 1].T @ second)
        linear[size, :size] += bias
        rectified = (1 - SLOPE) * second
        error, activations = self.sums.forward(first, rectified, linear, self.threads)

        means = SLOPE * (encoder @ self.mean_input) + (1 - SLOPE) * activations / samples
        divergence, pulls = guarded_divergence(means, penalties.sparsity)
        pulls *= penalties.sparsity_weight
        sums = aligned_zeros((2 * units + size + 1, self.width))
        self.sums.backward(rectified, (1 - SLOPE) * pulls, sums, self.threads)
        sums /= samples
        to_first, to_second, to_linear = np.split(sums, [units, 2 * units])

        gradient = penalties.weight_decay * parameters
        to_encoder, to_decoder, to_bias = self.unpack(gradient)
        to_encoder[:, size] = to_bias[:] = 0
        decay = gradient @ parameters / 2
        to_encoder += (
            to_first[:, : size + 1]
            + second @ (SLOPE * to_linear.T)
            + np.outer(SLOPE * pulls, self.mean_input).astype(np.float32)
        )
        to_decoder += ((1 - SLOPE) * to_second + first[:, : size + 1] @ (SLOPE * to_linear))[
            :, :size
        ]
        to_bias += to_linear[size, :size]
        return error / (2 * samples) + decay + penalties.sparsity_weight * divergence, gradient

    def start(self, rng: np.random.Generator) -> np.ndarray:
        """Return Glorot's random weights, with biases that leave most units off."""
        bound = math.sqrt(6 / (self.units + self.size + 1))
        parameters = rng.uniform(-bound, bound, self.units * (2 * self.size + 1) + self.size)
        encoder, _, bias = self.unpack(parameters)
        encoder[:, -1], bias[:] = -0.25 * bound * math.sqrt(self.size), 0
        return parameters


def minimise(
    objective: Objective, start: np.ndarray, tol: float, max_iter: int, on_step: Callable[[], None]
) -> optimize.OptimizeResult:
    options = {"maxiter": max_iter, "maxfun": 2**30, "ftol": tol, "gtol": 0, "maxcor": _HISTORY}
    return optimize.minimize(
        objective, start, jac=True, method="L-BFGS-B", callback=lambda _: on_step(), options=options
    )


def train_encoder(
    patches: np.ndarray,
    units: int,
    corruption: float,
    penalties: Penalties,
    tol: float,
    max_iter: int,
    rng: np.random.Generator,
    threads: int,
    on_step: Callable[[], None],
) -> tuple[np.ndarray, int]:
    """Return the encoder, whose last column is its bias, and the number of iterations."""
    require_memory(
        len(patches) * (3 * units + 20 * patches.shape[1]) + 600 * units * patches.shape[1],
        f"Training {units:,} units on {len(patches):,} patches",
        "Lower n_patches or n_features.",
    )
    noisy = patches * (rng.random(patches.shape, np.float32) >= corruption)
    objective = Objective(noisy, patches, units, penalties, threads)
    result = minimise(objective, objective.start(rng), tol, max_iter, on_step)
    if not result.success:
        cause = "Raise max_iter or tol." if result.nit >= max_iter else "It found no lower loss."
        warnings.warn(
            f"The autoencoder stopped after {result.nit} iterations, before it reached tol={tol}. "
            + cause,
            ConvergenceWarning,
            stacklevel=6,
        )
    return objective.unpack(result.x)[0], result.nit

"""Works out, before the long work starts, which form of the problem fits in memory."""

from dataclasses import dataclass

import numpy as np

from shallowfast._linalg.matrices import Matrix, RecomputedMatrix, panel_shape
from shallowfast._support.memory import available_memory, require_memory
from shallowfast.models import Features, Samples

# A Gram matrix costs rows / 32 passes over the features, and the solver about 30 for each panel.
_GRAM_ROWS_PER_PANEL = 1024
_MAX_GRAM_ROWS = 4096
_SMALL_WEIGHT_BYTES = 2**28
# Of the memory that the weights and the solver leave free.
_CODE_SHARE = 0.6


@dataclass(frozen=True)
class Source:
    """One network's features of the training samples."""

    features: Features
    samples: Samples
    threads: int

    @property
    def n_rows(self) -> int:
        return len(self.samples)

    def matrix(self, rows: np.ndarray | None, verbose: bool = False) -> Matrix:
        """Return the features of some rows, or of all."""
        samples = self.samples if rows is None else self.samples.take(rows)
        return self.features.matrix(samples, self.threads, verbose)


@dataclass(frozen=True)
class Plan:
    """Which solver runs, and what it keeps in memory."""

    sources: list[Source]
    probes: list[Matrix]
    solves_gram: bool  # the solver works on the Gram matrix
    keeps_features: bool  # the model is the training features, not a table of weights
    budget: float  # bytes for the codes or features of all networks

    @classmethod
    def make(cls, sources: list[Source], classes: int, cache_bytes: float) -> "Plan":
        probes, n_rows = (
            [x.features.probe(x.samples, x.threads) for x in sources],
            sources[0].n_rows,
        )
        panels, width = panel_shape(classes)
        columns = sum(matrix.n_columns for matrix in probes)
        # The solver's sketch needs a full panel of weights too, before the model's exist.
        weight_bytes = 4 * max(panels * width, 16) * columns
        solver_bytes = n_rows * (4 * classes + 2048)
        stored_bytes = sum(x.stored_bytes() * n_rows / x.n_rows for x in probes)
        gram_bytes = 1.5 * stored_bytes + 24 * n_rows**2
        free = available_memory()

        gram_fits = gram_bytes + solver_bytes <= 0.8 * free
        weights_fit = weight_bytes + solver_bytes <= 0.6 * free
        few_rows = n_rows <= min(_GRAM_ROWS_PER_PANEL * panels, _MAX_GRAM_ROWS, columns)
        solves_gram = gram_fits and (few_rows or not weights_fit)
        wasteful = weight_bytes > max(_SMALL_WEIGHT_BYTES, 4 * stored_bytes)
        keeps_features = solves_gram and (wasteful or gram_bytes + weight_bytes > 0.8 * free)
        if not solves_gram:
            require_memory(
                1.25 * weight_bytes + solver_bytes,
                f"Training {classes:,} class(es) on {columns:,} features of {n_rows:,} samples",
                "Use fewer filters in the last stage, larger blocks, or grid= or pyramid=.",
            )
        budget = min(cache_bytes, _CODE_SHARE * (free - weight_bytes - solver_bytes))
        return cls(sources, probes, solves_gram, keeps_features, budget)

    def matrices(self, verbose: bool) -> list[Matrix]:
        """Return each network's features: kept while the budget lasts, and recomputed beyond it."""
        matrices: list[Matrix] = []
        budget = self.budget
        for source, sample in zip(self.sources, self.probes, strict=True):
            if self.solves_gram:
                matrices.append(source.matrix(None, verbose).stored())
            elif sample.n_bytes * source.n_rows / sample.n_rows <= budget:
                matrices.append(source.matrix(None, verbose))
            else:
                matrices.append(
                    RecomputedMatrix(source.matrix, source.n_rows, sample, self.budget / 4)
                )
            budget -= matrices[-1].n_bytes
        return matrices

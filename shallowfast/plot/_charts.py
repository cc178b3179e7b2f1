"""Pictures of many samples: their distances, their coefficients and their errors."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import metrics
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.sparsefuncs import mean_variance_axis

from shallowfast._base.vectors import flattened
from shallowfast._linalg.pca import pca, project
from shallowfast._linalg.rows import as_rows, working_dtype
from shallowfast._support.threads import thread_count
from shallowfast._support.types import MatrixLike, SamplesLike
from shallowfast.plot._canvas import PLAIN, label_text, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_MDS_SAMPLES, MAX_CONFUSED_CLASSES = 4000, 4000
_MAX_NAMED_CLASSES, _MAX_NUMBERED_CLASSES = 40, 20
_MAX_MATRIX_CELLS = 500  # along a side, so that each keeps a pixel of the figure


def mds(features: SamplesLike, y: ArrayLike) -> "Figure":
    """Draw up to 4,000 samples in the plane that best keeps their distances (classical MDS).

    ``features`` is dense or sparse, one row per sample; images are flattened.
    """
    rows, labels = check_array(flattened(features), accept_sparse="csr"), column_or_1d(y)
    check_consistent_length(rows, labels)
    if not 3 <= len(labels) <= MAX_MDS_SAMPLES:
        raise ValueError(f"mds draws from 3 to {MAX_MDS_SAMPLES:,} samples, not {len(labels):,}.")
    figure = new_figure(7, 5.5)
    points, shares = _principal_coordinates(as_rows("features", rows, working_dtype(rows)))
    axes: Any = figure.subplots()
    classes = np.unique(labels)
    dots = [
        axes.scatter(*points[labels == label].T, s=16, c=f"C{i % 10}", marker="os^Dv"[i // 10 % 5])
        for i, label in enumerate(classes)
    ]
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_xlabel(f"First dimension ({shares[0]:.0%} of the variance)", **PLAIN)
    axes.set_ylabel(f"Second dimension ({shares[1]:.0%})", **PLAIN)
    if len(classes) <= _MAX_NAMED_CLASSES:
        # The names go in afterwards, because a legend leaves out those that start with "_".
        legend = figure.legend(
            dots, ["-"] * len(dots), loc="outside right upper", ncols=-(-len(dots) // 20)
        )
        for text, label in zip(legend.get_texts(), classes, strict=True):
            text.set(text=label_text(label), **PLAIN)
    return figure


def coefficients(
    matrix: MatrixLike, row_labels: ArrayLike | None = None, column_labels: ArrayLike | None = None
) -> "Figure":
    """Draw the magnitudes of a matrix of coefficients, such as ``SRC.coefficients(X)``.

    Rows are samples, and columns are atoms. Given their labels, they are sorted by class, so that
    a good representation shows blocks along the diagonal. Past 500 rows or columns, a cell shows
    the largest of several.
    """
    entries = sparse.coo_array(check_array(matrix, accept_sparse=True))
    figure = new_figure(7, 5.8)
    axes = figure.subplots()
    sides = zip((axes.yaxis, axes.xaxis), (row_labels, column_labels), entries.shape, strict=True)
    places = [_sorted_places(*side) for side in sides]
    cells = np.zeros(np.minimum(entries.shape, _MAX_MATRIX_CELLS))
    rows, columns = (
        own[index] * side // len(own)
        for own, index, side in zip(places, entries.coords, cells.shape, strict=True)
    )
    np.maximum.at(cells, (rows, columns), np.abs(entries.data))
    limit = np.quantile(cells[cells > 0], 0.98) if cells.any() else 1
    extent = (0, entries.shape[1], entries.shape[0], 0)
    drawn = axes.imshow(
        cells, "Greys", aspect="auto", interpolation="nearest", vmin=0, vmax=limit, extent=extent
    )
    axes.set_ylabel("Samples" if row_labels is None else "Samples, by class")
    axes.set_xlabel("Atoms" if column_labels is None else "Atoms, by class")
    figure.colorbar(drawn, label="Magnitude", extend="max", shrink=0.8)
    return figure


def confusion_matrix(y_true: ArrayLike, y_predicted: ArrayLike) -> "Figure":
    """Draw how each class was predicted. Shades are shares of a row, and numbers are counts."""
    classes = unique_labels(y_true, y_predicted)
    if len(classes) > MAX_CONFUSED_CLASSES:
        raise ValueError(f"A figure holds {MAX_CONFUSED_CLASSES:,} classes, not {len(classes):,}.")
    counts = metrics.confusion_matrix(y_true, y_predicted, labels=classes)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    side = float(np.clip(2 + 0.42 * len(classes), 4, 9))
    figure = new_figure(side + 1, side)
    axes = figure.subplots()
    drawn = axes.imshow(shares, "Blues", vmin=0, vmax=1)
    for axis in (axes.xaxis, axes.yaxis):
        _name_classes(axis, np.arange(len(classes)), classes)
    if len(classes) <= _MAX_NUMBERED_CLASSES:
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            count = str(counts[row, column])
            axes.text(column, row, count, ha="center", va="center", color=colour, fontsize=8)
    axes.set(xlabel="Predicted", ylabel="True")
    axes.set_title(f"{counts.trace() / counts.sum():.1%} of {counts.sum():,} right", **PLAIN)
    figure.colorbar(drawn, label="Share of the true class", shrink=0.7)
    return figure


def _principal_coordinates(rows: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the points, and the share of the variance along both axes."""
    threads = thread_count(None)
    mean, axes, variances, _ = pca(rows, 2, threads)
    points, shares = np.zeros((rows.shape[0], 2)), np.zeros(2)
    if len(axes):  # Samples on a line have one axis, and equal ones none.
        spread = mean_variance_axis(rows, 0)[1] if sparse.issparse(rows) else rows.var(axis=0)
        points[:, : len(axes)] = project(rows, mean, axes, threads)
        shares[: len(axes)] = variances / spread.sum()
    return points, shares


def _sorted_places(axis: Any, labels: Any, length: int) -> np.ndarray:
    """Return where each row or column goes, and mark the classes on its axis."""
    if labels is None:
        return np.arange(length)
    labels = column_or_1d(labels)
    if len(labels) != length:
        raise ValueError(f"There are {len(labels)} labels for a side of {length}. Pass one each.")
    classes, sizes = np.unique(labels, return_counts=True)
    _name_classes(axis, np.cumsum(sizes) - sizes / 2, classes)
    return np.argsort(np.argsort(labels, kind="stable"))


def _name_classes(axis: Any, places: np.ndarray, classes: np.ndarray) -> None:
    step = -(-len(classes) // _MAX_NAMED_CLASSES)
    names = [label_text(label) for label in classes[::step]]
    is_crowded = axis.axis_name == "x" and len(names) * max(map(len, names)) > 30
    size = 9 if len(names) <= _MAX_NUMBERED_CLASSES else 7
    axis.set_ticks(places[::step], names, rotation=90 * is_crowded, fontsize=size, **PLAIN)

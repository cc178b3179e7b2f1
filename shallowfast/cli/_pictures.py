"""Which pictures a model allows, and writing them."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shallowfast._support.atomic import atomic_write
from shallowfast.cli._output import note

if TYPE_CHECKING:
    from shallowfast.io import Catalog
    from shallowfast.pipeline import ImagePipeline

_MOST_SAMPLES = 300


def write_picture(figure: Any, path: Path) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower() or "png")


def write_pictures(model: "ImagePipeline", data: "Catalog | None", folder: Path) -> list[Path]:
    written = []
    for name, draw in _pictures(model, data):
        try:
            figure = draw()
        except (TypeError, ValueError) as error:  # This kind of model has no such picture.
            note(f"No picture of the {name}: {error}")
            continue
        folder.mkdir(parents=True, exist_ok=True)
        written.append(folder / f"{name}.png")
        write_picture(figure, written[-1])
    if not written:
        raise ValueError("There is nothing to draw." + ("" if data else " Add labelled images."))
    return written


def _pictures(
    model: "ImagePipeline", data: "Catalog | None"
) -> Iterator[tuple[str, Callable[[], Any]]]:
    from shallowfast import plot
    from shallowfast._base.composition import feature_makers, side_by_side
    from shallowfast.io import for_estimator, read_all

    estimator = model.estimator_
    yield "filters", lambda: plot.filters(estimator)
    if data is None:
        return
    data = data.sample(_MOST_SAMPLES)
    images, labels = for_estimator(read_all(data, model._preparation).images), data.complete_labels
    yield "codes", lambda: plot.codes(estimator, images[0])
    yield "saliency", lambda: plot.saliency([images[0]])
    yield "evidence", lambda: plot.evidence(estimator, images[0])
    if labels is None:
        return
    if makers := feature_makers(estimator):
        yield "mds", lambda: plot.mds(side_by_side(makers, "transform", None, images), labels)
    if hasattr(estimator, "coefficients"):
        atoms = estimator.classes_[estimator.atom_classes_]
        yield (
            "coefficients",
            lambda: plot.coefficients(estimator.coefficients(images), labels, atoms),
        )

"""Finding the fitted networks inside a model."""

from collections.abc import Iterator
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from shallowfast._network import ImageNetwork
from shallowfast._sources import unfrozen


def networks_in(model: Any) -> list[ImageNetwork]:
    """Return a model's networks; of an ensemble, those of its first member."""
    check_is_fitted(model)
    networks = list(_walk(model))
    if not networks:
        raise TypeError(f"This {type(model).__name__} has no hash or pooled network to draw.")
    return networks


def _walk(model: Any) -> Iterator[ImageNetwork]:
    model = unfrozen(model)
    if isinstance(model, ImageNetwork):
        yield model
    elif model is not None:
        state = getattr(model, "__dict__", {})
        parts = [state.get("net_"), *state.get("nets_", []), *state.get("members_", [])[:1]]
        for part in [step for _, step in model.steps] if isinstance(model, Pipeline) else parts:
            yield from _walk(part)

"""The classes that a file can name, and the fields that are stored for each."""

import functools
import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sklearn.base import BaseEstimator

import shallowfast

# These parameters describe a machine, not a model. They load as their defaults.
LOCAL_PARAMETERS = frozenset({"n_jobs", "memory"})
# scikit-learn sets these only for a 2-D input.
INPUT_ATTRIBUTES = ("n_features_in_", "feature_names_in_")


@dataclass(frozen=True)
class Kind:
    """How one class of estimator is stored."""

    cls: type
    parameters: tuple[str, ...]
    attributes: dict[str, Any] = field(default_factory=dict)  # the fitted ones, with their types
    make: Callable[..., Any] | None = None  # checks the parameters, in place of the constructor
    take: Callable[[Any], dict[str, Any]] | None = None  # if the state is not simply attributes
    check: Callable[[Any], None] | None = None  # given the fitted estimator; raises ValueError

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        return {name: x.default for name, x in inspect.signature(self.cls).parameters.items()}

    @functools.cached_property
    def required(self) -> list[str]:
        """The attributes that a file must have. For others, the class has a default."""
        return [
            x for x in self.attributes if x not in INPUT_ATTRIBUTES and not hasattr(self.cls, x)
        ]


def own_kind(name: str) -> Kind | None:
    """Return the kind of the public estimator of that name, if there is one."""
    cls = getattr(shallowfast, name) if name in dir(shallowfast) else None
    return _kind_of(cls) if isinstance(cls, type) and issubclass(cls, BaseEstimator) else None


@functools.cache
def _kind_of(cls: type) -> Kind:
    """An estimator stores its parameters, and the annotated attributes that end in ``_``."""
    attributes = {
        name: hint
        for name, hint in typing.get_type_hints(cls).items()
        if name.endswith("_") and name[0] != "_"
        if not isinstance(getattr(cls, name, None), property)
    }
    parameters = tuple(x for x in inspect.signature(cls).parameters if x not in LOCAL_PARAMETERS)
    # The model goes first, so that it is described whole and the other attributes refer to it.
    attributes = dict(sorted(attributes.items(), key=lambda item: item[0] != "model_"))
    return Kind(cls, parameters, attributes, check=getattr(cls, "_check_state", None))

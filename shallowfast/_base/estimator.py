"""The base of all estimators: a fit that is all or nothing, and what their owners may ask."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

E = TypeVar("E", bound=BaseEstimator)
P = ParamSpec("P")
R = TypeVar("R")


class Estimator(BaseEstimator):
    """A scikit-learn estimator that `composition` can ask about its parts and its input."""

    n_features_in_: int
    feature_names_in_: np.ndarray

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's ``locals()`` unchanged, as scikit-learn requires."""
        self.__dict__.update({name: x for name, x in arguments.items() if name != "self"})

    def _parts(self) -> list[BaseEstimator]:
        """Return the estimators that get ``X`` as it is: the fitted ones, once there are any."""
        return []

    def _needs_one_size(self) -> bool:
        """Whether images of mixed sizes cannot be trained on."""
        return False

    def _max_side(self) -> int:
        """Return the longest side, in pixels, that it has a use for, or 0 for the usual limit."""
        return 0

    def _takes_two_views(self) -> bool:
        """Whether a tuple of two arrays is two views of the same images."""
        return False

    def _codes_jointly(self) -> bool:
        """Whether a sample's result depends on the other samples of its call."""
        return False


def all_or_nothing(fit: Callable[Concatenate[E, P], R]) -> Callable[Concatenate[E, P], R]:
    """Make a ``fit`` start from an unfitted estimator, and put the old fit back if it fails."""

    @functools.wraps(fit)
    def guarded(self: E, /, *args: P.args, **kwargs: P.kwargs) -> R:
        state = vars(self)
        before = dict(state)
        for name in before:
            if name.endswith("_"):
                del state[name]
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            state.clear()
            state.update(before)
            raise

    return guarded


def require_fitted(estimator: Any, attribute: str = "model_") -> None:
    """Like scikit-learn's ``check_is_fitted``, which takes a tenth of a small prediction."""
    if attribute not in vars(estimator):
        raise NotFittedError(f"This {type(estimator).__name__} is not fitted yet. Call fit first.")

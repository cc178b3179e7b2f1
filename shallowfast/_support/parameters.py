"""Adding parameters to an estimator: beyond those of its base class, and in a later release."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T", bound=type)


def parameters(like: type | None = None, /, **defaults: Any) -> Callable[[T], T]:
    """Give a class the constructor of its base (or of ``like``), with keywords added or changed.

    scikit-learn reads an estimator's parameters from the signature of ``__init__``.
    """

    def decorate(cls: T) -> T:
        known = dict(inspect.signature(inspect.getattr_static(like or cls, "__init__")).parameters)
        for name, default in defaults.items():
            added = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY)
            known[name] = known.get(name, added).replace(default=default)
        signature = inspect.Signature(list(known.values()))

        def initialise(*args: Any, **kwargs: Any) -> None:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            vars(bound.arguments.pop("self")).update(bound.arguments)

        vars(initialise)["__signature__"] = signature
        initialise.__name__, initialise.__qualname__ = "__init__", f"{cls.__qualname__}.__init__"
        type.__setattr__(cls, "__init__", initialise)
        return cls

    return decorate

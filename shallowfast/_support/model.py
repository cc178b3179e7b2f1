"""The base of fitted models and of their steps."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, dataclass_transform

import numpy as np


@dataclass_transform(frozen_default=True, eq_default=False)
@dataclass(frozen=True, eq=False)
class Model:
    """An immutable value. A subclass is a frozen dataclass, whose arrays become read-only.

    The class's name and its fields are what a model file stores, so a change to either needs a
    migration. A field that is added later needs a default, which older files then take.
    """

    kinds: ClassVar[dict[str, type["Model"]]] = {}

    def __init_subclass__(cls) -> None:
        dataclass(cls, frozen=True, eq=False)
        if cls.__module__.startswith("shallowfast."):
            Model.kinds[cls.__name__] = cls

    def __post_init__(self) -> None:
        for value in vars(self).values():
            for array in value if isinstance(value, tuple) else (value,):
                if isinstance(array, np.ndarray):
                    array.flags.writeable = False
        self.validate()

    def validate(self) -> None:
        """Raise ValueError unless the fields fit together. The kernels rely on this."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Compiled handles and caches are made again where they are needed.
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

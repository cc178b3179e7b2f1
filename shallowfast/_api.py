"""Every public name of the package."""

from shallowfast import ops
from shallowfast._runtime import instruction_set

__all__ = [
    "instruction_set",
    "ops",
]

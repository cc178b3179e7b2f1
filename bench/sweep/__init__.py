"""Every public name beside its peer, on shapes that are drawn from a seed.

Peers are imported where they are used, so that the subjects can be listed without them.
"""

from sweep import classifiers, commands, kernels, networks, vectors
from sweep.trials import SUBJECTS

__all__ = ["SUBJECTS", "classifiers", "commands", "kernels", "networks", "vectors"]

"""Every public name beside its peer, on shapes that are drawn from a seed.

Peers are imported where they are used, so that the subjects can be listed without them.
"""

from suites.sweep import classifiers, commands, kernels, networks, vectors
from suites.sweep.report import CASES
from suites.sweep.trials import SUBJECTS

__all__ = ["CASES", "SUBJECTS", "classifiers", "commands", "kernels", "networks", "vectors"]

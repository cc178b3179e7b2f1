"""The hash networks that need no labels."""

import numpy as np

from shallowfast._parameters import parameters
from shallowfast.hashing._learners import (
    Directions,
    dct_filters,
    principal_directions,
    random_directions,
)
from shallowfast.hashing._network import HashNetwork
from shallowfast.hashing._stage import Stage


class PCANet(HashNetwork):
    """A hash network whose filters are the principal directions of patches (Chan et al. 2015).

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    filters_ : list of float32 arrays
        One ``(filters, channels, h, w)`` a stage.
    """

    def _learn(self, stage: Stage) -> Directions:
        return principal_directions(stage.moments())


class RandNet(HashNetwork):
    """A hash network with Gaussian random filters (Chan et al. 2015).

    Parameters
    ----------
    {parameters}
    """

    def _learn(self, stage: Stage) -> Directions:
        return random_directions(stage.n_filters, stage.space.dimensions, stage.rng)


@parameters(separable=True)
class DCTNet(HashNetwork):
    """A hash network with the lowest frequencies of the DCT as filters (Ng and Teoh 2015).

    Parameters
    ----------
    {parameters}
    """

    def _make_banks(self, stage: Stage) -> np.ndarray:
        return dct_filters(stage.space, stage.n_filters)[None]

import numpy as np
from numpy.testing import assert_array_equal

from shallowfast._data.images import check_images
from shallowfast._data.sampling import sample_patches


def test_a_sample_has_distinct_whole_patches_of_the_chosen_images(rng):
    sizes = [(6, 7), (4, 9), (6, 7), (5, 5)]
    images = check_images(
        [1000 * i + np.add.outer(10 * np.arange(h), np.arange(w)) for i, (h, w) in enumerate(sizes)]
    )
    patches = sample_patches(images, (2, 3), 30, rng, rows=np.array([1, 2]))[..., 0]
    corners = patches[:, :1, :1]
    assert len(np.unique(corners)) == 30
    assert set(corners.ravel() // 1000) == {1, 2}
    assert_array_equal(patches - corners, np.tile([[0, 1, 2], [10, 11, 12]], (30, 1, 1)))
    assert len(sample_patches(images, (2, 3), 10**6, rng)) == 25 + 21 + 25 + 12

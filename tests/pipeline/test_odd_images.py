import numpy as np
import pytest
import tifffile

import shallowfast as sf
from image_files import class_folders, small_net, small_pipeline, write


def test_skip_bad_goes_past_images_that_the_estimator_refuses(tmp_path):
    X, labels, _ = class_folders(tmp_path, 12)
    write(tmp_path / "birch" / "tiny.png", X[0, :1, :1])
    tifffile.imwrite(tmp_path / "ash" / "0.tif", np.dstack([X[0], X[0]]))  # the first file
    with pytest.raises(sf.ImageFileError, match=r"^1 image.*0\.tif"):
        small_pipeline().fit(tmp_path)
    with pytest.warns(UserWarning, match=r"2 image.*0\.tif.*tiny\.png"):
        model = small_pipeline(skip_bad=True).fit(tmp_path, sample_weight=np.ones(14))
    wanted = small_pipeline().fit(X, labels, sample_weight=np.ones(12))
    np.testing.assert_allclose(model.decision_function(X), wanted.decision_function(X), atol=1e-5)


def test_a_channels_first_frame_is_not_three_images(rng):
    X, y = rng.integers(0, 255, (8, 16, 16, 3), np.uint8), np.arange(8) % 2
    model, frame = small_pipeline().fit(X, y), np.moveaxis(X[0], 2, 0)
    with pytest.raises(ValueError, match="channels-first"):
        model.predict(frame)
    assert len(model.predict(list(frame))) == 3
    assert len(small_pipeline().fit(X[..., 0], y).predict(frame)) == 3


def test_image_shape_settles_what_looks_channels_first(rng):
    X, y = rng.normal(size=(8, 4, 40, 6)), np.arange(8) % 2
    with pytest.raises(ValueError, match="image_shape"):
        small_pipeline(size=(16, 16)).fit(X, y)
    classifier = sf.ShallowClassifier(small_net(image_shape=(4, 40, 6)))
    found = sf.ImagePipeline(classifier).fit(X, y).predict(X)
    assert found.tolist() == classifier.fit(X, y).predict(X).tolist()
    with pytest.raises(ValueError, match=r"X\[\.\.\., None\]"):
        small_pipeline().fit(X[:, 0, :, :3], y)

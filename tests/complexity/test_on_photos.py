"""Complexity of real photographs: stable under retraining, and equal for a photo and its copy."""

import cv2
import numpy as np
import pytest
from scipy.stats import spearmanr

from keyblock import Keyblock
from tests.photos import encode_image

pytestmark = pytest.mark.slow


@pytest.fixture
def collection(tmp_path):
    with Keyblock(tmp_path / "data") as library:
        yield library.collection("photos")


@pytest.fixture
def paths(data):
    return np.random.default_rng(0).permutation(sorted(data.glob("wang/database/*/*"))).tolist()


def add_files(collection, paths):
    collection.add_bytes((path.name, path.read_bytes()) for path in paths)


def get_complexities(collection, paths):
    by_name = {image.name: image.complexity for image in collection.images()}
    return np.array([by_name[path.name] for path in paths])


def test_explicit_and_automatic_training_keep_the_order_of_complexities(collection, paths):
    add_files(collection, paths[:600])
    before, version = get_complexities(collection, paths[:600]), collection.info().model_version

    for added, is_explicit in ((paths[600:612], True), (paths[612:680], False)):
        add_files(collection, added)
        info = collection.train() if is_explicit else collection.info()

        assert info.model_version != version
        assert spearmanr(before, get_complexities(collection, paths[:600])).statistic >= 0.97
        version = info.model_version


def test_a_half_size_copy_scores_like_its_original_among_fifty(collection, paths):
    add_files(collection, paths[:50])
    originals = get_complexities(collection, paths[:50])
    pixels = (cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in paths[:50])
    copies = [
        encode_image(cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
        for image in pixels
    ]

    ratios = originals / [collection.complexity(copy).examples[0].complexity for copy in copies]
    assert 0.5 < np.median(ratios) < 2

    collection.add_bytes((f"copy-{index}.jpg", copy) for index, copy in enumerate(copies[:10]))
    assert 0.5 < np.median(originals[:10] / get_complexities(collection, paths[:10])) < 2

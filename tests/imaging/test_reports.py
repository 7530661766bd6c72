"""The files in the data set's `reports` directory, which were made after bug reports against other tools."""

import cv2
import numpy as np
import pytest
import skimage.data

from keyblock import Keyblock
from keyblock.imaging.decode import decode_image
from tests.imaging.sample_images import compute_error


def decode_files(directory, pattern="*"):
    return {path.name: decode_image(path.read_bytes()) for path in sorted(directory.glob(pattern))}


def test_every_image_shows_the_cat(data):
    photos = decode_files(data / "reports/pictures")
    assert len(photos) == 9
    for name, photo in photos.items():
        assert (photo.width, photo.height) in [(451, 300), (226, 150)], name
        cat = cv2.resize(skimage.data.chelsea(), (photo.width, photo.height), interpolation=cv2.INTER_AREA)
        is_gray = not np.ptp(photo.pixels, axis=2).any()
        assert compute_error(photo.pixels, cv2.cvtColor(cat, cv2.COLOR_RGB2GRAY) if is_gray else cat) < 5, (
            name
        )


def test_every_embedded_date_is_read(data):
    photos = decode_files(data / "reports/dates", "*.jpg")
    assert [photo.taken[:10] for photo in photos.values()] == ["2016-02-02"] * 7
    assert decode_files(data / "reports/png-creation-time")["chelsea.png"].taken == "2016-02-02T10:30:00"


@pytest.mark.slow
def test_all_eight_dates_are_indexed(data, tmp_path):
    with Keyblock(data=tmp_path) as library:
        library.collection("dates").add(data / "reports/dates")
        assert [image.taken[:10] for image in library.collection("dates").images()] == ["2016-02-02"] * 8


def test_fade_ins_are_not_blank(data):
    photos = decode_files(data / "reports/not-duplicates/fade-in")
    assert [photo.pixels.std() > 30 for photo in photos.values()] == [True] * 3


@pytest.mark.slow
def test_hdr_copies_are_close_and_white_logos_are_not(data, tmp_path):
    logos = sorted(data.glob("reports/distinct/white-logo-*.png"))
    with Keyblock(data=tmp_path) as library:
        collection = library.collection("reports")
        collection.add(data / "reports/hdr", *logos, data / "wang/queries")
        matches = collection.search(data / "reports/hdr/right.png", method="fused", k=4, rerank=False).matches
        assert {match.name for match in matches} == {
            f"hdr/{path.name}" for path in data.glob("reports/hdr/*")
        }
        assert max(match.distance for match in matches) < 0.25
        assert not [group for group in collection.duplicates() if "white-logo" in str(group)]
    for photo in decode_files(data / "reports/hdr").values():
        assert photo.pixels.mean(axis=(0, 1)) == pytest.approx((148, 111, 87), abs=1.5)

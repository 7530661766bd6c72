import cv2
import numpy as np
import pytest
from PIL import Image

from benchmarks.duplicates import measure_duplicates
from benchmarks.edits import EDITS
from keyblock.descriptors.fingerprint import extract_fingerprint
from keyblock.search.corpus import Corpus, MemorySegment
from keyblock.search.verify import key_neighbors
from keyblock.search.verify.candidates import COLUMNS, find_similar_groups
from tests.search.verify.scenes import draw_textured_scene


def build_segment(pictures, numbers=None):
    fingerprints = [extract_fingerprint(np.ascontiguousarray(picture)) for picture in pictures]
    names = np.array([f"{n:05}" for n in (range(len(pictures)) if numbers is None else numbers)])
    return MemorySegment(
        names, {name: np.stack([fingerprint[name] for fingerprint in fingerprints]) for name in COLUMNS}
    )


def find_numbered_groups(segments, allowed=None, progress=lambda fraction: None):
    groups = find_similar_groups(Corpus(segments, allowed or [None] * len(segments), np.empty(0)), progress)
    return [[int(segments[index].names[row]) for index, row in group] for group in groups]


def apply_edit(picture, edit, seed=0):
    return np.asarray(EDITS[edit](Image.fromarray(picture), np.random.default_rng(seed)))


def add_noise(picture, seed):
    return cv2.add(picture, np.random.default_rng(seed).integers(0, 6, picture.shape, np.uint8))


@pytest.mark.parametrize("edit", EDITS)
def test_each_edit_is_grouped_with_its_original_alone(edit):
    originals = [draw_textured_scene(seed, 480, 360) for seed in range(12)]
    copies = [apply_edit(originals[seed], edit, seed) for seed in range(4)]
    assert find_numbered_groups([build_segment(originals + copies)]) == [[n, 12 + n] for n in range(4)]


def test_a_crop_off_all_four_sides_is_found():
    assert find_numbered_groups(
        [build_segment([draw_textured_scene(0), draw_textured_scene(0)[27:-27, 36:-36]])]
    ) == [[0, 1]]


def test_another_subject_on_the_same_background_is_not_a_copy():
    other = draw_textured_scene(0)
    other[60:120, 80:160] = draw_textured_scene(1)[60:120, 80:160]
    assert find_numbered_groups([build_segment([draw_textured_scene(0), other])]) == []


def test_pages_of_different_text_are_not_copies():
    rng = np.random.default_rng(0)
    pages = np.full((30, 480, 340, 3), 255, np.uint8)
    for page in pages:
        for y in range(40, 450, 12):
            line = "".join(rng.choice(list("etaoinshrdlumw   "), 60))
            cv2.putText(page, line, (30, y), cv2.FONT_HERSHEY_SIMPLEX, 0.3, (0, 0, 0))
    half_size = cv2.resize(pages[3], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    assert find_numbered_groups([build_segment([*pages, half_size])]) == [[3, 30]]


def test_a_slow_pan_is_not_chained_into_one_group():
    panorama = draw_textured_scene(0, width=1200)
    groups = find_numbered_groups(
        [build_segment([panorama[:, left : left + 240] for left in range(0, 960, 12)])]
    )
    assert len(groups) >= 5
    assert all((max(group) - min(group)) * 12 < 240 for group in groups)


def test_groups_do_not_depend_on_the_split_into_segments(monkeypatch):
    monkeypatch.setattr(key_neighbors, "MAX_SCAN_COUNT", 40)
    panorama = draw_textured_scene(0, width=720)
    pictures = [panorama[:, left : left + 240] for left in range(0, 480, 12)] + [draw_textured_scene(1)] * 3
    shuffled = np.random.default_rng(0).permutation(len(pictures))
    segments = [
        build_segment([pictures[n] for n in numbers], numbers) for numbers in np.array_split(shuffled, 4)
    ]
    expected = find_numbered_groups([build_segment(pictures)])
    assert len(expected) > 2
    assert find_numbered_groups(segments) == expected


def test_only_allowed_rows_are_grouped():
    segment = build_segment(
        [
            draw_textured_scene(0),
            draw_textured_scene(0),
            draw_textured_scene(1),
            draw_textured_scene(0),
            draw_textured_scene(1),
        ]
    )
    assert find_numbered_groups([segment]) == [[0, 1, 3], [2, 4]]
    assert find_numbered_groups([segment], [np.array([False, True, True, True, False])]) == [[1, 3]]
    assert find_numbered_groups([segment], [np.zeros(5, bool)]) == []


def test_an_empty_collection_has_no_groups():
    assert find_numbered_groups([]) == []


def test_blank_images_are_grouped_by_color():
    blank_images = [np.full((40, 60, 3), color, np.uint8) for color in (255, 0, 254, 1, 128, (200, 0, 0))]
    assert find_numbered_groups([build_segment(blank_images)]) == [[0, 2], [1, 3]]


def test_thousands_of_identical_images_are_one_group():
    distinct = build_segment([draw_textured_scene(0), np.zeros((9, 9, 3), np.uint8)])
    columns = {name: distinct.get_column(name).repeat([6000, 4000], axis=0) for name in COLUMNS}
    segment = MemorySegment(np.array([f"{n:05}" for n in range(10_000)]), columns)
    assert find_numbered_groups([segment]) == [list(range(6000)), list(range(6000, 10_000))]


def test_large_groups_of_copies_of_different_edits_are_joined():
    versions = [draw_textured_scene(0), draw_textured_scene(0)[20:], draw_textured_scene(0)[:, 30:]]
    pictures = [add_noise(version, seed) for version in versions for seed in range(40)]
    assert find_numbered_groups([build_segment(pictures)]) == [list(range(120))]


def test_progress_rises_to_one():
    fractions = []
    find_numbered_groups(
        [build_segment([draw_textured_scene(0), draw_textured_scene(0)[10:], draw_textured_scene(1)])],
        progress=fractions.append,
    )
    assert len(fractions) > 2
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


@pytest.mark.parametrize(("photo_set", "step"), [("wang", 5), ("caltech", 12)])
def test_seeded_edits_of_photographs_are_found(data, photo_set, step):
    comparison = measure_duplicates(sorted((data / photo_set).rglob("*.jpg"))[::step], edited=70)
    assert comparison.keyblock.recall >= 0.95
    assert comparison.keyblock.precision >= 0.99
    assert comparison.keyblock.recall > comparison.phash.recall

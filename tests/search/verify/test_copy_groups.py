"""Groups of verified copies, from files that all look alike."""

from itertools import permutations

import pytest

from benchmarks.duplicates import find_copy_groups, open_file
from keyblock.search.verify import copy_groups
from keyblock.search.verify.copy_groups import group_copies
from keyblock.search.verify.copy_verification import Comparison, ImageFile
from tests.photos import encode_image
from tests.search.verify.documents import draw_invoice
from tests.search.verify.scenes import draw_textured_scene

PHOTO = draw_textured_scene(0, 320, 240)


def find_groups(contents):
    groups = group_copies([open_file(data) for data in contents])
    assert sorted(index for group in groups for index in (group.keep, *group.copies)) == [
        *range(len(contents))
    ]
    return sorted([group.keep, *sorted(group.copies)] for group in groups if group.copies)


@pytest.fixture
def compared_pairs(monkeypatch):
    pairs, compare_files = [], copy_groups.compare_files

    def record_comparison(first, second, on_frame):
        pairs.append((first, second))
        return compare_files(first, second, on_frame)

    monkeypatch.setattr(copy_groups, "compare_files", record_comparison)
    return pairs


def test_two_crops_are_grouped_only_through_their_original():
    left, right, original = encode_image(PHOTO[:, :290]), encode_image(PHOTO[:, 30:]), encode_image(PHOTO)
    assert find_groups([left, right]) == []
    for contents in permutations([left, right, original]):
        [group] = find_groups(contents)
        assert (len(group), contents[group[0]]) == (3, original)


def test_a_chain_is_cut_where_the_kept_image_stops_containing_a_member(monkeypatch):
    def compare_neighbors(first, second, on_frame):
        """Each file contains only its predecessor."""
        return Comparison((False, True), 1) if second.width == first.width + 1 else Comparison()

    monkeypatch.setattr(copy_groups, "compare_files", compare_neighbors)
    files = [ImageFile(lambda: b"", width, 100 // width, "png") for width in (20, 21, 22, 23)]
    groups = group_copies(files)
    assert any(group.copies for group in groups)
    assert all(copy == group.keep - 1 for group in groups for copy in group.copies)


def test_copies_are_found_among_many_forms_with_a_linear_number_of_comparisons(compared_pairs):
    pages = [draw_invoice(f"No. {1000 + number}", size=(420, 240)) for number in range(80)]
    copies = [
        encode_image(pages[7], quality=70),
        encode_image(pages[41].rotate(90, expand=True)),
        encode_image(pages[79], "WEBP"),
    ]
    groups, _ = find_copy_groups([encode_image(page, "PNG") for page in pages] + copies)
    assert sorted(groups) == [[7, 80], [41, 81], [79, 82]]
    assert len(compared_pairs) <= 2 * 83


def test_many_copies_of_one_picture_take_one_comparison_each(compared_pairs):
    original = encode_image(PHOTO)
    assert find_groups([original + bytes(count) for count in range(200)]) == [list(range(200))]
    assert len(compared_pairs) == 199


def test_progress_rises_to_one():
    fractions = []
    group_copies(
        [open_file(encode_image(PHOTO, quality=quality)) for quality in (90, 80, 70)], fractions.append
    )
    assert fractions == sorted(fractions)
    assert fractions[0] < fractions[-1] == 1


def test_the_reported_pictures_have_no_copies(data):
    files = [*(data / "reports/distinct").iterdir(), *(data / "reports/not-duplicates").glob("*/*")]
    assert len(files) == 19
    assert find_copy_groups([file.read_bytes() for file in files])[0] == []

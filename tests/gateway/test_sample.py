from collections import Counter
from itertools import islice

from keyblock.imaging.decode import decode_image
from keyblock_gateway.sample import generate_sample_files


def test_the_sample_is_distinct_photos_labeled_by_source():
    files = list(generate_sample_files())
    assert len({file.name for file in files}) == len({file.data for file in files}) == 300
    assert set(Counter(file.name.split("/")[0] for file in files).values()) == {25}
    assert all(min(decode_image(file.data).pixels.shape[:2]) >= 100 for file in files)
    assert list(islice(generate_sample_files(), 3)) == files[:3]

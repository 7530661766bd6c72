import cv2
import numpy as np
import pytest

from keyblock.descriptors import color64, fused
from keyblock.descriptors.projection import fit_projection, project_views
from keyblock.search.rerank.reranker import SHORTLIST_SIZE, rerank_by_diffusion


def extract_views(pixels):
    return fused.extract_views(pixels, color64.extract_blocks(pixels, 6)["blocks"])["views"]


def extract_view(pixels, name):
    edges = np.cumsum([each.size for each in fused.VIEWS])
    return dict(
        zip((each.name for each in fused.VIEWS), np.split(extract_views(pixels), edges), strict=False)
    )[name]


@pytest.mark.parametrize("shape", [(1, 1), (1, 480), (480, 1), (2, 3), (256, 384), (480, 480)])
@pytest.mark.parametrize("values", [(0, 1), (255, 256), (0, 256)], ids=["black", "white", "noise"])
def test_any_working_image_has_finite_views_of_the_declared_size(shape, values):
    views = extract_views(np.random.default_rng(0).integers(*values, (*shape, 3), np.uint8))
    assert views.shape == (sum(each.size for each in fused.VIEWS),)
    assert views.dtype == np.float16
    assert np.isfinite(views).all()


def test_views_do_not_depend_on_the_grid_of_the_given_blocks():
    pixels = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)
    views = fused.extract_views(pixels, color64.extract_blocks(pixels, 4)["blocks"])["views"]
    np.testing.assert_array_equal(views, extract_views(pixels))


def test_size_and_aspect_ratio_do_not_change_a_uniform_images_views():
    wide, tall = (np.full((*shape, 3), (200, 30, 90), np.uint8) for shape in [(60, 480), (300, 120)])
    assert extract_views(wide) == pytest.approx(extract_views(tall), abs=2e-3)


def test_the_outline_view_encodes_the_orientation_of_stripes():
    vertical = np.zeros((128, 128, 3), np.uint8)
    vertical[:, np.arange(128) % 16 < 8] = 255
    for pixels, orientation in (vertical, 0), (vertical.transpose(1, 0, 2).copy(), 4):
        assert (extract_view(pixels, "outline").reshape(36, 8).argmax(axis=1) == orientation).all()


def read_image(path):
    pixels = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    return resize_image(pixels, min(1, 480 / max(pixels.shape)))


def resize_image(pixels, factor):
    return cv2.resize(pixels, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)


def recompress_image(pixels, quality):
    encoded = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)


class ProjectedCollection:
    def __init__(self, directory):
        self.paths = sorted(directory.glob("database/*/*"))
        stacked = np.stack([extract_views(read_image(path)) for path in self.paths])
        self.projection = fit_projection(stacked)
        self.vectors = project_views(stacked, self.projection).astype(np.float32)

    def rank_images(self, pixels):
        example = project_views(extract_views(pixels)[None], self.projection).astype(np.float32)
        order = np.argsort(-self.vectors @ example[0])
        head = order[:SHORTLIST_SIZE]
        head[:] = head[
            rerank_by_diffusion(self.vectors[head], example, np.ones(1), np.zeros(1, bool), "sum").order
        ]
        return order


@pytest.fixture(scope="module", params=[("wang", 0.86), ("caltech", 0.43)], ids=["wang", "caltech"])
def photo_set(request, data):
    name, min_map = request.param
    return ProjectedCollection(data / name), sorted((data / name).glob("queries/*/*")), min_map


def test_mean_average_precision_reaches_the_minimum(photo_set):
    collection, queries, min_map = photo_set
    classes = np.array([path.parent.name for path in collection.paths])
    precisions = []
    for path in queries[:: len(queries) // 200]:
        ranks = 1 + np.flatnonzero(classes[collection.rank_images(read_image(path))] == path.parent.name)
        precisions.append(np.mean(np.arange(1, len(ranks) + 1) / ranks))
    assert np.mean(precisions) >= min_map


@pytest.mark.parametrize(("factor", "quality"), [(1, 30), (0.5, 75)])
def test_a_resized_or_recompressed_copy_finds_its_original_first(photo_set, factor, quality):
    collection = photo_set[0]
    for row in range(0, len(collection.paths), 30):
        copy = recompress_image(resize_image(read_image(collection.paths[row]), factor), quality)
        assert collection.rank_images(copy)[0] == row

"""The table that confidence is fitted to: each query's terms and average precision in each derived collection."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.derived_collections import SYNTHETIC, DerivedCollection
from keyblock.arrays import Array, Columns, Pixels
from keyblock.collection.extraction import stack_rows
from keyblock.complexity import codebook
from keyblock.descriptors import color64, fused, histograms, projection
from keyblock.imaging.decode import decode_image
from keyblock.search.confidence.novelty import BackgroundModel, fit_profile
from keyblock.search.corpus import Corpus, MemorySegment, RankingExample, RankingQuery
from keyblock.search.index.keyblocks import compute_keyblock_idf
from keyblock.search.index.vectors import build_vector_columns
from keyblock.search.options import Method
from keyblock.search.ranking import rank_queries

BACKGROUND_RANK = 32
RANKERS: tuple[tuple[Method, bool], ...] = (
    ("fused", True), ("fused", False), ("neural", True), ("neural", False),
    ("vsm", False), ("color64", False), ("hsv", False),
)  # fmt: skip
"""Each method that is measured, and whether it is re-ranked."""

_PHOTO_PATTERNS = ("wang/*/*/*", "caltech/*/*/*", "rated/*/*.jpg", "covers/*/*")
_BLANK_COLORS = (
    (0, 0, 0), (255, 255, 255), (128, 128, 128), (200, 30, 30),
    (40, 90, 200), (60, 160, 60), (240, 230, 200), (20, 20, 20),
)  # fmt: skip
_NOISE_SHAPES = ((80, 120), (256, 256), (300, 400), (480, 480))
_STORED_QUERY_COUNT = 40
_CODEBOOK_SIZE, _CODEBOOK_IMAGE_COUNT = 100, 400


@dataclass(frozen=True)
class RankerRun:
    """One ranker's results for a collection's present queries, followed by its absent ones."""

    average_precisions: Array
    precisions_at_20: Array
    confidence_terms: Array
    presence_terms: Array
    has_copy: Array


def extract_photo_sets(photo_directory: Path, model: str, encoder_directory: Path) -> dict[str, Array]:
    """Return the `names` and model-independent columns of every photo, and of the blank and noise images."""
    from keyblock.descriptors.encoders.encoder import Encoder
    from keyblock.descriptors.encoders.export import export_encoder

    export_encoder(model, encoder_directory)
    encoder = Encoder(encoder_directory.joinpath)
    images = []
    for name, pixels in _iterate_images(photo_directory):
        basic = color64.extract_blocks(pixels, 6)
        images.append(
            {
                "names": np.array(name), "hsv": histograms.compute_histogram(pixels, "hsv"),
                "neural": encoder.encode_images([pixels])[0], **basic, **fused.extract_views(pixels, basic["blocks"]),
            }
        )  # fmt: skip
    return stack_rows(images)


def _iterate_images(photo_directory: Path) -> Iterator[tuple[str, Pixels]]:
    for path in sorted(path for pattern in _PHOTO_PATTERNS for path in photo_directory.glob(pattern)):
        yield path.relative_to(photo_directory).as_posix(), decode_image(path.read_bytes()).pixels
    for index, color in enumerate(_BLANK_COLORS):
        yield f"{SYNTHETIC}/blank/{index}", np.full((300, 400, 3), color, np.uint8)
    random = np.random.default_rng(0)
    for index, shape in enumerate(_NOISE_SHAPES):
        yield f"{SYNTHETIC}/noise/c{index}", random.integers(256, size=(*shape, 3), dtype=np.uint8)
        gray = random.normal(128, 50, (*shape, 1)).clip(0, 255).astype(np.uint8)
        yield f"{SYNTHETIC}/noise/g{index}", gray.repeat(3, axis=2)


def fit_background(views: Array) -> BackgroundModel:
    """Each view gets the share of the total variance that its weight in `fused` gives it."""
    from sklearn.utils.extmath import randomized_svd

    sizes, weights = np.array([(view.size, view.weight) for view in fused.VIEWS]).T
    sizes, values = sizes.astype(int), views.astype(np.float32)
    variances = np.add.reduceat(values.var(axis=0), np.cumsum(sizes) - sizes)
    scale = np.repeat(weights / np.sqrt(variances * np.square(weights).sum()), sizes).astype(np.float32)
    mean = values.mean(axis=0)
    _, singular_values, axes = randomized_svd((values - mean) * scale, BACKGROUND_RANK, random_state=0)
    return BackgroundModel(mean, scale, axes * (singular_values[:, None] / len(values) ** 0.5))


def measure_collection(
    images: Columns, collection: DerivedCollection, background: BackgroundModel
) -> list[RankerRun]:
    """Train a model on the collection's members, and return one run for each of `RANKERS`.

    A last run has some of the members as its `fused` queries.
    """
    members = collection.members
    indices, count = np.concatenate([members, collection.queries]), len(members)
    views, blocks = images["views"][indices], images["blocks"][indices]
    keyblocks = codebook.train_codebook(
        blocks[:count][:_CODEBOOK_IMAGE_COUNT].reshape(-1, 64), _CODEBOOK_SIZE
    )
    columns = {
        "codes": codebook.encode_blocks(blocks, keyblocks),
        "color64": images["color64"][indices],
        "hsv": images["hsv"][indices],
        **build_vector_columns(
            "fused", projection.project_views(views, projection.fit_projection(views[:count]))
        ),
        **build_vector_columns("neural", images["neural"][indices]),
    }
    stored = {name: column[:count] for name, column in columns.items()}
    segment = MemorySegment(
        np.array([f"{row:05}" for row in range(count)]), stored | {"hsv": np.asfortranarray(stored["hsv"])}
    )
    corpus = Corpus([segment], [None], compute_keyblock_idf([stored["codes"]], len(keyblocks)))
    profile = fit_profile(views[:count], background)
    examples = [
        RankingExample(
            {name: column[row] for name, column in columns.items()},
            novelty=profile.measure_novelty(views[row]),
        )
        for row in range(count, len(indices))
    ]
    relevance = collection.labels[collection.queries][:, None] == collection.labels[members]
    runs = [
        _run_queries(
            corpus, [RankingQuery([example], method, count, rerank=rerank) for example in examples], relevance
        )
        for method, rerank in RANKERS
    ]
    stored_queries = [
        RankingQuery([RankingExample({"fused": vector}, address=(0, row))], "fused", count, rerank=False)
        for row, vector in enumerate(stored["fused"][:_STORED_QUERY_COUNT])
    ]
    labels = collection.labels[members]
    return [*runs, _run_queries(corpus, stored_queries, labels[:_STORED_QUERY_COUNT, None] == labels)]


def _run_queries(corpus: Corpus, queries: Sequence[RankingQuery], relevance: Array) -> RankerRun:
    rankings = rank_queries(corpus, queries)
    hits = np.take_along_axis(relevance, np.array([ranking.rows for ranking in rankings]), axis=1)
    precisions = hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)
    evidence = [ranking.evidence for ranking in rankings if ranking.evidence]
    return RankerRun(
        average_precisions=(precisions * hits).sum(axis=1) / np.maximum(hits.sum(axis=1), 1),
        precisions_at_20=hits[:, :20].sum(axis=1) / 20,
        confidence_terms=np.array([each.confidence_terms for each in evidence]),
        presence_terms=np.array([each.presence_terms for each in evidence]),
        has_copy=np.array([each.has_copy for each in evidence]),
    )

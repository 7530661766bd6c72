"""Small random corpora, and a brute-force oracle that follows the definitions."""

import numpy as np

from keyblock.search.corpus import Corpus, MemorySegment, RankingExample
from keyblock.search.index.first_stage import run_first_stage
from keyblock.search.index.keyblocks import compute_keyblock_idf
from keyblock.search.index.vectors import build_vector_columns
from keyblock.search.methods import METHODS

CODEBOOK_SIZE = 40
HISTOGRAMS = ("lab", "luv", "yuv", "hsv", "rgb")


def normalize_rows(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def draw_clusters(count, size, spread=0.08):
    """Return 64-D unit vectors: `size` of them around all_distances of the first `count` axes, in that order."""
    noise = np.random.default_rng(0).normal(0, spread, (count * size, 64))
    return normalize_rows(np.eye(64)[:count].repeat(size, axis=0) + noise)


def draw_columns(count, seed=0):
    """Return clustered descriptors for every method but `irm`."""
    rng = np.random.default_rng(seed)
    cluster = rng.integers(6, size=count)

    def draw_clustered(size):
        return np.random.default_rng(size).normal(size=(6, size))[cluster] + rng.normal(size=(count, size))

    shares = np.maximum(draw_clustered(512) - 1.5, 0) ** 3
    histograms = np.rint(shares / shares.sum(axis=1, keepdims=True) * 65535).astype(np.uint16)
    return {
        "codes": ((cluster[:, None] * 5 + rng.geometric(0.2, (count, 16))) % CODEBOOK_SIZE).astype(np.uint16),
        "color64": normalize_rows(np.abs(draw_clustered(64))).astype(np.float32),
        "gabor": (50 * np.abs(draw_clustered(48))).astype(np.float32),
        "color-names": rng.dirichlet(np.ones(11), count).astype(np.float32),
        **dict.fromkeys(HISTOGRAMS, histograms),
        **build_vector_columns("fused", normalize_rows(draw_clustered(128))),
        **build_vector_columns("neural", normalize_rows(draw_clustered(200))),
    }


def take_rows(columns, rows):
    return {name: column[rows] for name, column in columns.items()}


def build_corpus(columns, segment_count=1, allowed=None):
    """Name image i by its number. With several segments, assign segments and rows at random."""
    count = len(next(iter(columns.values())))
    rng = np.random.default_rng(0)
    assignments = rng.integers(segment_count, size=count)
    members = [np.flatnonzero(assignments == index) for index in range(segment_count)]
    members = [rng.permutation(rows) for rows in members] if segment_count > 1 else members
    names = np.array([f"{number:07}" for number in range(count)])
    return Corpus(
        [MemorySegment(names[rows], take_rows(columns, rows)) for rows in members],
        [None if allowed is None else allowed[rows] for rows in members],
        compute_keyblock_idf([columns["codes"]] if "codes" in columns else [], CODEBOOK_SIZE),
    )


def scan_queries(corpus, queries):
    """Run only the first stage, which reads no column but the method's own."""
    return run_first_stage(corpus, queries, [query.k for query in queries])


def scan_query(corpus, query):
    return scan_queries(corpus, [query])[0]


def get_image_numbers(corpus, ranking):
    return [int(corpus.segments[index].names[row]) for index, row in ranking.get_addresses()]


def get_stored_example(corpus, image_number, **options):
    for index, segment in enumerate(corpus.segments):
        for row in np.flatnonzero(segment.names == f"{image_number:07}"):
            return RankingExample(take_rows(segment.columns, row), address=(index, int(row)), **options)
    raise KeyError(image_number)


def get_features(columns, method):
    values = np.atleast_2d(columns[METHODS[method].column])
    if method in ("vsm", "histogram"):
        return np.array([np.bincount(codes, minlength=CODEBOOK_SIZE) for codes in values], float)
    return values / 65535 if method in HISTOGRAMS else values.astype(float)


def compute_distances(feature, rows, query, idf):
    if query.method == "vsm":
        return 1 - normalize_rows(rows * idf) @ normalize_rows(feature * idf)
    differences = np.abs(rows - feature)
    if query.method == "histogram":
        return (differences / (1 + rows + feature)).sum(axis=1)
    distance = query.distance or METHODS[query.method].distances[0]
    if distance == "manhattan":
        return differences.sum(axis=1)
    return (differences**2).sum(axis=1) ** (0.5 if distance == "euclidean" else 1)


def compute_brute_force_distances(columns, query, idf):
    """Return the first-stage distance of every image."""
    rows = get_features(columns, query.method)
    example_features = np.concatenate(
        [get_features(example.columns, query.method) for example in query.examples]
    )
    negative = np.array([example.negative for example in query.examples])
    weights = np.array([example.weight for example in query.examples])
    weights = weights / weights[~negative].mean()
    all_distances = np.array([compute_distances(feature, rows, query, idf) for feature in example_features])
    positive_distances, positive_weights = all_distances[~negative], weights[~negative, None]
    if query.combine == "mean":
        composite = np.average(example_features[~negative], axis=0, weights=positive_weights[:, 0])
        if query.method in HISTOGRAMS:
            composite = np.rint(composite * 65535) / 65535
        positive_distances = compute_distances(composite, rows, query, idf)[None]
    reduced = {
        "sum": (positive_distances * positive_weights).sum(axis=0),
        "min": (positive_distances / positive_weights).min(axis=0),
        "max": (positive_distances * positive_weights).max(axis=0),
        "mean": positive_distances[0],
    }[query.combine]
    share = positive_distances.min(axis=0) / (positive_distances.min(axis=0) + all_distances[negative])
    return reduced * (1 + 4 * (weights[negative, None] * share**2).max(axis=0, initial=0))


def summarize_ranking(corpus, ranking):
    """Return image numbers and distances, which are comparable between different segmentations."""
    return get_image_numbers(corpus, ranking), ranking.distances.tolist()

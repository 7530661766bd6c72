"""Text examples in queries that also have image examples.

An encoder maps a text far from every image, so all of its distances lie in a narrow range. Without
rescaling, a text would determine every `max`, no `min`, and almost none of a `sum`.
"""

from collections.abc import Sequence

import numpy as np

from keyblock.arrays import Array
from keyblock.search.corpus import Corpus, RankingExample
from keyblock.search.index.combining import Probe, ScanQuery
from keyblock.search.index.vector_index import VectorIndex
from keyblock.search.index.vectors import compute_dot_products

# A range is trimmed by this many images at each end, so that a copy or an outlier does not determine it.
_TRIM_COUNT = 5
_PROXY_IMAGE_COUNT = 5


def build_probes(corpus: Corpus, examples: Sequence[RankingExample], column: str) -> list[Probe]:
    """Return one probe per example. A text's range of squared distances is mapped to the images' mean range."""
    probes = [Probe(example.columns[column]) for example in examples]
    if len({example.is_text for example in examples}) < 2 or not corpus.allowed_count:
        return probes
    is_text = np.array([example.is_text for example in examples])
    # On the unit sphere ‖x − q‖² = 4 − ‖x + q‖², so the farthest images are those nearest to −q.
    queries = [
        ScanQuery([Probe(sign * probe.feature)], 4 * _TRIM_COUNT) for sign in (1, -1) for probe in probes
    ]
    rankings = VectorIndex(corpus, column, "squared-euclidean").search(queries)
    squares = np.array([ranking.distances for ranking in rankings], float)
    lows, opposites = np.split(squares[:, max(squares.shape[1] // 4 - 1, 0)], 2)
    widths = 4 - opposites - lows
    target_low, target_width = lows[~is_text].mean(), widths[~is_text].mean()
    for index in np.flatnonzero(is_text):
        gain = float(target_width / widths[index]) if min(widths[index], target_width) > 1e-4 else 1.0
        probes[index] = probes[index]._replace(gain=gain, offset=float(target_low - gain * lows[index]))
    return probes


def compute_text_proxy(text: Array, candidates: Array) -> Array:
    """Return an image vector that replaces `text`: the normalized mean of the candidates most similar to it."""
    best = np.argsort(-compute_dot_products(text[None], candidates)[0], kind="stable")[:_PROXY_IMAGE_COUNT]
    mean: Array = candidates[best].mean(axis=0)
    return mean / max(float(np.linalg.norm(mean)), 1e-12)

"""A ranking's first matches as unit vectors: the input of re-ranking, confidence and advice."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from keyblock.arrays import Array
from keyblock.search.corpus import Corpus, Ranking, RankingQuery
from keyblock.search.index.combining import normalize_weights
from keyblock.search.index.text_examples import compute_text_proxy
from keyblock.search.index.vector_index import VectorIndex
from keyblock.search.index.vectors import compute_dot_products
from keyblock.search.methods import METHODS

# Under SigLIP, a text's cosine with an image that it describes exceeds its mean cosine by about this much.
_TEXT_COSINE_RANGE = 0.1


@dataclass(frozen=True)
class Shortlist:
    """Float32 vectors from the `rerank_column` of the query's method."""

    vectors: Array
    """(m, D): the matches, in their given order."""
    examples: Array
    """(e, D). A text is replaced by its proxy."""
    weights: Array
    """(e,) normalized weights."""
    negative: Array
    """(e,) booleans."""
    mean_cosine: float
    """The mean cosine of two images of the collection."""
    text_fit: float
    """How well the best match fits the positive texts, from 0 to 1; their proxies hide this. 1 without texts."""

    def compute_affinities(self, cosines: Array) -> Array:
        """Rescale `cosines` to 0 for an average pair and 1 for a copy, which makes encoders comparable."""
        return (cosines - self.mean_cosine) / (1 - self.mean_cosine)


def get_vector_kind(method: str) -> Literal["fused", "neural"]:
    """Classify the method's unit vectors. Any but those fitted to the collection are treated as an encoder's."""
    return "fused" if METHODS[method].rerank_column == "fused" else "neural"


def build_shortlist(corpus: Corpus, query: RankingQuery, matches: Ranking) -> Shortlist:
    """Gather the vectors of one or more `matches`, and of the query's examples."""
    column = METHODS[query.method].rerank_column
    vectors = corpus.gather_vectors(matches, column)
    examples = np.array([example.columns[column] for example in query.examples], np.float32)
    # The projection centers `fused` vectors. The + 1 shrinks the mean of a few images towards zero.
    is_centered, text_fit = get_vector_kind(query.method) == "fused", 1.0
    mean = (
        np.zeros(1) if is_centered else VectorIndex(corpus, column).compute_sum() / (corpus.offsets[-1] + 1)
    )
    for vector, example in zip(examples, query.examples, strict=True):
        if example.is_text:
            if not example.negative:
                excess = compute_dot_products(vector[None], vectors).max() - (mean * vector).sum()
                text_fit = float(np.clip(excess / _TEXT_COSINE_RANGE, 0, text_fit))
            vector[:] = compute_text_proxy(vector, vectors)
    weights = np.array(normalize_weights(query.examples), np.float32)
    negative = np.array([example.negative for example in query.examples])
    return Shortlist(vectors, examples, weights, negative, min(float(mean @ mean), 0.999), text_fit)

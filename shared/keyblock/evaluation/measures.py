"""Retrieval measures, as trec_eval defines them."""

from collections.abc import Mapping, Sequence

import numpy as np

from keyblock.arrays import Array

RECALLS = np.arange(11) / 10
CURVE_NAMES = [f"IPrec@{recall}" for recall in RECALLS]

AP, P20, CURVE = 0, 1, slice(2, None)
"""The columns of `compute_binary_measures`."""
MEASURE_COUNT = 2 + len(RECALLS)


class TopicEvaluator:
    """Scores rankings for one topic with ir-measures. `grades` are its qrels."""

    def __init__(self, grades: Mapping[str, int], cutoffs: Sequence[int]) -> None:
        import ir_measures as ir

        self._measures = [
            *(ir.P @ k for k in cutoffs), ir.AP, *(ir.R @ k for k in cutoffs),
            *(ir.nDCG @ k for k in cutoffs), ir.nDCG, *(ir.IPrec @ recall for recall in RECALLS.tolist()),
        ]  # fmt: skip
        self._evaluator = ir.pytrec_eval.evaluator(self._measures, {"topic": dict(grades)})

    def score_ranking(self, ranked_ids: Sequence[str]) -> dict[str, float]:
        """Return the measures of `ranked_ids`, best match first, under the names that ir-measures gives them."""
        run = dict(zip(ranked_ids, range(len(ranked_ids), 0, -1), strict=True))
        values = {metric.measure: metric.value for metric in self._evaluator.iter_calc({"topic": run})}
        return {str(measure): values[measure] for measure in self._measures}


def compute_binary_measures(hits: Array, relevant_counts: Array) -> Array:
    """Return (queries, 13) columns of AP, P@20 and 11-point interpolated precision, as `TopicEvaluator` would.

    `hits` is (queries, depth), true at each relevant match, and `relevant_counts` has one count per query.
    An experiment scores tens of thousands of whole rankings, which is too slow with text ids.
    """
    query_indices, ranks = np.nonzero(hits)
    hit_indices = (
        np.arange(len(query_indices)) - np.searchsorted(query_indices, np.arange(len(hits)))[query_indices]
    )
    precisions = np.zeros((len(hits), relevant_counts.max()))
    precisions[query_indices, hit_indices] = (hit_indices + 1) / (ranks + 1)
    interpolated = np.maximum.accumulate(precisions[:, ::-1], axis=1)[:, ::-1]
    required_hit_counts = np.maximum((RECALLS * relevant_counts[:, None] + 0.9).astype(int), 1)
    curve = np.take_along_axis(interpolated, required_hit_counts - 1, axis=1)
    return np.column_stack([precisions.sum(axis=1) / relevant_counts, hits[:, :20].sum(axis=1) / 20, curve])

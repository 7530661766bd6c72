"""The first stage of ranking: the method's scorer compares every allowed image with every example."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from keyblock.search.corpus import Corpus, Ranking, RankingQuery
from keyblock.search.index.bins import create_bin_measure
from keyblock.search.index.combining import Probe, ScanQuery, build_scan_query
from keyblock.search.index.keyblocks import create_histogram_measure, create_vsm_measure
from keyblock.search.index.selection import search_exhaustively
from keyblock.search.index.text_examples import build_probes
from keyblock.search.index.vector_index import VectorIndex
from keyblock.search.methods import METHODS, MethodSpec, resolve_distance
from keyblock.search.options import Distance

_KEYBLOCK_SCORERS = {"vsm": create_vsm_measure, "histogram": create_histogram_measure}


def run_first_stage(corpus: Corpus, queries: Sequence[RankingQuery], depths: Sequence[int]) -> list[Ranking]:
    """Return the best `depths[i]` matches of query i. Queries with the same method and distance share scans."""
    groups: defaultdict[tuple[str, Distance], dict[int, ScanQuery]] = defaultdict(dict)
    for index, (query, depth) in enumerate(zip(queries, depths, strict=True)):
        scan_query = build_scan_query(
            _build_query_probes(corpus, query), query.examples, query.combine, depth
        )
        groups[query.method, resolve_distance(query.method, query.distance)][index] = scan_query
    rankings: dict[int, Ranking] = {}
    for (method, distance), group in groups.items():
        rankings |= zip(group, _run_scorer(corpus, METHODS[method], distance, [*group.values()]), strict=True)
    return [rankings[index] for index in range(len(queries))]


def _build_query_probes(corpus: Corpus, query: RankingQuery) -> list[Probe]:
    spec = METHODS[query.method]
    if spec.scorer in _KEYBLOCK_SCORERS:
        codes = (example.columns[spec.column] for example in query.examples)
        return [Probe(np.bincount(example_codes, minlength=len(corpus.idf))) for example_codes in codes]
    return build_probes(corpus, query.examples, spec.column)


def _run_scorer(
    corpus: Corpus, spec: MethodSpec, distance: Distance, queries: Sequence[ScanQuery]
) -> list[Ranking]:
    match spec.scorer:
        case "unit-vectors" | "vectors":
            return VectorIndex(corpus, spec.column, distance, spec.scorer == "unit-vectors").search(queries)
        case "bins":
            return search_exhaustively(corpus, queries, partial(create_bin_measure, spec.column, distance))
        case "vsm" | "histogram":
            return search_exhaustively(corpus, queries, partial(_KEYBLOCK_SCORERS[spec.scorer], corpus.idf))

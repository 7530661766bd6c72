"""Execution of search and complexity requests on a snapshot, for single requests and for batches."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from keyblock.collection.fields.filters import get_allowed_masks, get_filter_key, get_filter_notes
from keyblock.collection.query.complexity_reports import build_example_reports, measure_complexity
from keyblock.collection.query.examples import extract_examples
from keyblock.collection.query.models import (
    ComplexityQuery,
    ComplexityResult,
    ExampleReport,
    ExpectedPrecision,
    SearchQuery,
    SearchResult,
)
from keyblock.collection.query.ranking_examples import build_ranking_example
from keyblock.collection.snapshot import Snapshot
from keyblock.errors import KeyblockError
from keyblock.search import corpus
from keyblock.search.confidence.advice import REASON_MESSAGES
from keyblock.search.methods import METHODS, resolve_distance, resolve_method
from keyblock.search.options import Method
from keyblock.search.ranking import rank_queries, uses_diffusion

_MIN_SERVER_ERROR_STATUS = 500


@dataclass(frozen=True)
class _PreparedSearch:
    request: SearchQuery
    query: corpus.RankingQuery
    reports: list[ExampleReport]


def choose_method(snapshot: Snapshot, method: Method) -> Method:
    return resolve_method(method, snapshot.model.record.list_descriptors(), snapshot.collection.name)


def run_search_requests(
    snapshot: Snapshot, requests: Sequence[SearchQuery]
) -> list[SearchResult | KeyblockError]:
    """Return each request's result or client error. Requests with the same filter share their scans."""
    results: dict[int, SearchResult | KeyblockError] = {}
    groups: defaultdict[Hashable, dict[int, _PreparedSearch]] = defaultdict(dict)
    for index, request in enumerate(requests):
        try:
            prepared = _prepare_search(snapshot, request)
        except KeyblockError as error:
            results[index] = _require_client_error(error)
        else:
            groups[get_filter_key(request.filter)][index] = prepared
    for group in groups.values():
        results |= zip(group, _search_group(snapshot, list(group.values())), strict=True)
    return [results[index] for index in range(len(requests))]


def run_complexity_request(snapshot: Snapshot, request: ComplexityQuery) -> ComplexityResult | KeyblockError:
    try:
        return measure_complexity(snapshot, request)
    except KeyblockError as error:
        return _require_client_error(error)


def _require_client_error(error: KeyblockError) -> KeyblockError:
    """Return a client error. Raise a server error, such as an outage, as it is not specific to one request."""
    if error.status >= _MIN_SERVER_ERROR_STATUS:
        raise error
    return error


def _prepare_search(snapshot: Snapshot, request: SearchQuery) -> _PreparedSearch:
    method = choose_method(snapshot, request.method)
    resolve_distance(method, request.distance)
    get_allowed_masks(snapshot, request.filter)
    extracted = extract_examples(snapshot, request.examples, METHODS[method].columns)
    reports = build_example_reports(snapshot, extracted, request.blocks)
    examples = [
        build_ranking_example(snapshot, example, report.percentile)
        for example, report in zip(extracted, reports, strict=True)
    ]
    depth = request.offset + request.k
    is_filtered = bool(get_filter_key(request.filter))
    query = corpus.RankingQuery(
        examples, method, depth, request.distance, request.combine, request.rerank, is_filtered
    )
    return _PreparedSearch(request, query, reports)


def _search_group(snapshot: Snapshot, group: Sequence[_PreparedSearch]) -> list[SearchResult]:
    if not snapshot.segments:
        empty_result = partial(SearchResult, matches=[], confidence=0, model_version=snapshot.model.version)
        return [empty_result(examples=prepared.reports, method=prepared.query.method) for prepared in group]
    masks = get_allowed_masks(snapshot, group[0].request.filter)
    search_corpus = corpus.Corpus(snapshot.segments, masks, snapshot.model.idf)
    rankings = rank_queries(search_corpus, [prepared.query for prepared in group])
    return [_build_result(snapshot, search_corpus, *pair) for pair in zip(group, rankings, strict=True)]


def _build_result(
    snapshot: Snapshot, search_corpus: corpus.Corpus, prepared: _PreparedSearch, ranking: corpus.Ranking
) -> SearchResult:
    # One validation of plain values is much faster than constructing a model for each match.
    return SearchResult.model_validate(
        {
            "matches": _build_matches(search_corpus, ranking.take(slice(prepared.request.offset, None))),
            "examples": prepared.reports,
            "confidence": ranking.confidence,
            "method": prepared.query.method,
            "model_version": snapshot.model.version,
            "notes": get_filter_notes(snapshot, prepared.request.filter),
            "expected_precision": _interpolate_precision(snapshot, prepared.query, ranking),
            "advice": {
                "reasons": [{"code": code, "message": REASON_MESSAGES[code]} for code in ranking.reasons],
                "suggestions": [snapshot.get_name(address) for address in ranking.suggestions],
            },
        }
    )


def _build_matches(search_corpus: corpus.Corpus, page: corpus.Ranking) -> list[dict[str, object]]:
    rows = zip(search_corpus.gather_names(page), page.distances.tolist(), page.scores.tolist(), strict=True)
    return [{"name": name, "distance": distance, "score": score} for name, distance, score in rows]


def _interpolate_precision(
    snapshot: Snapshot, query: corpus.RankingQuery, ranking: corpus.Ranking
) -> ExpectedPrecision | None:
    """A calibration applies only to queries with the method's default distance and re-ranking."""
    calibration = snapshot.state.calibrations.get(query.method)
    if (
        calibration is None
        or not len(ranking.rows)
        or uses_diffusion(query) != ("diffusion" in METHODS[query.method].rerankers)
        or resolve_distance(query.method, query.distance) != resolve_distance(query.method, None)
    ):
        return None
    value = np.interp(ranking.confidence, calibration.confidences, calibration.precisions)
    return ExpectedPrecision(value=float(value), error=calibration.error)

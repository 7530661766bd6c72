"""A batch's results as CSV and as a TREC run. They are stored as JSON Lines, in chunks of whole lines."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import quote

from keyblock.errors import Invalid
from keyblock.search.options import BatchKind
from keyblock.tables import format_csv_line

_HEADERS = {
    "search": ["id", "rank", "name", "distance", "confidence", "error", "score"],
    "complexity": ["id", "example", "complexity", "percentile", "reason", "error"],
}
# trec_eval reads scores in single precision, where steps of these sizes still separate two values.
_RELATIVE_SCORE_STEP = 2.0**-22
_MIN_SCORE_STEP = 1e-12


def format_results_csv(chunks: Iterable[bytes], kind: BatchKind) -> Iterator[bytes]:
    """Yield a row per match or example. A line with an error, or with no match, has one row."""
    yield format_csv_line(_HEADERS[kind]).encode("utf-8-sig")
    for chunk in chunks:
        yield "".join(
            format_csv_line(row) for line in chunk.splitlines() for row in _build_rows(json.loads(line), kind)
        ).encode()


def format_results_trec(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the run without the lines that failed, which the job's problems list."""
    for chunk in chunks:
        yield "".join(
            format_trec_run(
                str(result["id"]),
                [match["name"] for match in result["matches"]],
                [_get_score(match) for match in result["matches"]],
                result["method"],
            )
            for result in _parse_successful_results(chunk)
        ).encode()


def check_trec_ids(chunks: Iterable[bytes]) -> None:
    """Reject repeated ids: a run would merge their rankings, and so score neither."""
    seen: set[str] = set()
    for result in (result for chunk in chunks for result in _parse_successful_results(chunk)):
        query = escape_trec_id(str(result["id"]))
        if query in seen:
            raise Invalid(f"two lines have the id {query}, and a TREC run needs a different one for each")
        seen.add(query)


def format_trec_run(query: str, documents: Sequence[str], scores: Sequence[float], method: str) -> str:
    """Return one query's lines, given its `documents` and their `scores` in rank order."""
    return "".join(
        f"{escape_trec_id(query)} Q0 {escape_trec_id(document)} {rank} {score:.9g} keyblock-{method}\n"
        for rank, (document, score) in enumerate(zip(documents, _separate_ties(scores), strict=True), 1)
    )


def _separate_ties(scores: Iterable[float]) -> Iterator[float]:
    """Lower each tied score by a minimal step: trec_eval ignores the rank, and sorts ties by document id."""
    ceiling = math.inf
    for score in scores:
        separated = min(score, ceiling)
        yield separated
        ceiling = separated - max(abs(separated) * _RELATIVE_SCORE_STEP, _MIN_SCORE_STEP)


def escape_trec_id(text: str) -> str:
    """Percent-encode white space, which separates the fields of TREC files."""
    return re.sub(r"\s", lambda space: quote(space[0]), text) or "-"


def _parse_successful_results(chunk: bytes) -> Iterator[dict[str, Any]]:
    return (result for result in map(json.loads, chunk.splitlines()) if "matches" in result)


def _build_rows(result: dict[str, Any], kind: BatchKind) -> list[list[Any]]:
    if "error" in result:
        padding = [None] if kind == "search" else []
        return [[result["id"], None, None, None, None, result["error"]["message"], *padding]]
    if "matches" not in result:
        return [
            [
                result["id"],
                example_number,
                example["complexity"],
                example["percentile"],
                example["reason"],
                None,
            ]
            for example_number, example in enumerate(result["examples"], 1)
        ]
    return [
        [result["id"], rank, match["name"], match["distance"], result["confidence"], None, _get_score(match)]
        for rank, match in enumerate(result["matches"], 1)
    ] or [[result["id"], None, None, None, result["confidence"], None, None]]


def _get_score(match: dict[str, Any]) -> float:
    """Results stored before `score` existed have ascending distances."""
    return float(match.get("score", 0 - match["distance"]))

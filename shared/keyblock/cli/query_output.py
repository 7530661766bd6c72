"""The text output of `search` and `complexity`: rounded values with explanations."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from keyblock.cli.output import format_for_terminal, print_table

if TYPE_CHECKING:
    from keyblock.collection.query.models import ExampleReport, Match, SearchResult

_CONFIDENCE_GRADES = ((0.7, "good"), (0.4, "fair"), (0.0, "poor"))


def print_search_result(result: SearchResult, labels: Sequence[str], offset: int, is_filtered: bool) -> None:
    """`labels` name the examples, and `offset` is the number of better matches on earlier pages."""
    _print_matches(result.matches, offset)
    if is_filtered and not (result.matches or offset):
        print("No image passes the filters.")
    print()
    print_example_reports(result.examples, labels)
    print(f"\nmethod {result.method}, confidence {format_confidence(result.confidence)}")
    print("Confidence forecasts the average precision of this ranking, from 0 to 1.")
    if expected := result.expected_precision:
        print(
            f"expected P@20 {expected.value:.2f} ± {expected.error:.2f}: the relevant share of the first 20"
        )
    for reason in result.advice.reasons:
        print(reason.message)
    if result.advice.reasons and result.advice.suggestions:
        print(
            format_for_terminal(
                f"Mark these with --name or --not-name: {', '.join(result.advice.suggestions)}"
            )
        )


def print_example_reports(reports: Sequence[ExampleReport], labels: Sequence[str]) -> None:
    rows = (
        (format_complexity(report.complexity), format_percentile(report.percentile), label)
        for report, label in zip(reports, labels, strict=True)
    )
    print_table(["complexity", "in this collection", "example"], rows)
    if any(report.complexity is not None for report in reports):
        print(
            "Complexity is how unpredictable an image's blocks are here. Complex examples tend to match worse."
        )
    for reason in dict.fromkeys(report.reason for report in reports if report.reason):
        print(reason)


def format_complexity(complexity: float | None) -> str:
    """Return at most three significant digits, without an exponent."""
    if complexity is None:
        return "-"
    return f"{complexity:.1f}" if complexity < 10 else f"{float(f'{complexity:.3g}'):,.0f}"


def format_percentile(percentile: float | None) -> str:
    if percentile is None:
        return "-"
    share = min(99, round(max(percentile, 100 - percentile)))
    return f"{'simpler' if percentile < 50 else 'more complex'} than {share}%"


def format_confidence(confidence: float) -> str:
    rounded = round(confidence, 2)
    grade = next(grade for minimum, grade in _CONFIDENCE_GRADES if rounded >= minimum)
    return f"{rounded:.2f} ({grade})"


def _print_matches(matches: Sequence[Match], offset: int) -> None:
    """The score is printed only if it differs from the negated distance."""
    ranked = list(enumerate(matches, offset + 1))
    if all(match.score == -match.distance for match in matches):
        print_table(["rank", "distance", "name"], ((rank, f"{m.distance:.3f}", m.name) for rank, m in ranked))
        if matches:
            print("Matches are ordered by distance from the query; 0 is identical.")
    else:
        rows = ((rank, f"{m.distance:.3f}", f"{m.score:.3f}", m.name) for rank, m in ranked)
        print_table(["rank", "distance", "score", "name"], rows)
        print("Matches are ordered by score, highest first. Distance is each image's own; 0 is identical.")

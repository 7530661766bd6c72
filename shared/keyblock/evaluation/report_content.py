"""The content of a report: tables, figures, and a paper's claims with their verdicts."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from keyblock.arrays import Array
from keyblock.evaluation.models import Cell, ReportName, Row
from keyblock.evaluation.statistics import ALPHA, Bootstrap, Estimate, Statistic, adjust_by_holm

POSITIVE, NEGATIVE = (0.0, math.inf), (-math.inf, 0.0)

_CLAIM_RESAMPLE_COUNT = 4000


@dataclass(frozen=True)
class ReportTable:
    """Every row has the same keys. A table that is not visible on the page is still in the JSON and a CSV."""

    name: str
    title: str
    note: str
    rows: Sequence[Mapping[str, Cell]]
    is_visible: bool = True


@dataclass(frozen=True)
class ReportFigure:
    title: str
    note: str
    svg: str


@dataclass(frozen=True)
class ReportContent:
    """The first of `sections` is the main table."""

    name: ReportName
    title: str
    setup: Row
    sections: Sequence[ReportTable | ReportFigure]


@dataclass(frozen=True)
class Claim:
    """A paper's claim, as the range in which `measure` lies if it is true."""

    text: str
    measure: str
    expected: tuple[float, float]
    estimate: Callable[[Bootstrap], Estimate]


def build_claim(
    text: str, measure: str, expected: tuple[float, float], statistic: Statistic, *samples: Array
) -> Claim:
    """Return a claim about a statistic of paired samples."""
    return Claim(text, measure, expected, lambda bootstrap: bootstrap.estimate(statistic, *samples))


def build_claims_table(claims: Sequence[Claim], seed: int) -> ReportTable:
    """Test `claims` with intervals that the Bonferroni correction makes simultaneous."""
    bootstrap = Bootstrap(seed, ALPHA / len(claims), _CLAIM_RESAMPLE_COUNT)
    rows: list[Row] = []
    for claim in claims:
        estimate = claim.estimate(bootstrap)
        verdict = get_verdict(estimate, claim.expected)
        rows.append({"claim": claim.text, "verdict": verdict, **estimate._asdict(), "measure": claim.measure})
    note = (
        "A claim holds if its whole interval agrees with it, fails if none of it does, and is otherwise "
        f"undecided. Each interval covers {1 - bootstrap.alpha:.1%}, so that all cover 95% together. They "
        "allow for the choice of images, and say nothing about other classes or another collection."
    )
    return ReportTable("claims", "The paper’s claims", note, rows)


def build_claims_tables(claims_by_seed: Sequence[Sequence[Claim]], seed: int) -> list[ReportTable]:
    """Return the claims under the first codebook seed and, if there are several, how they vary across seeds."""
    tables = [build_claims_table(claims, seed) for claims in claims_by_seed]
    if len(tables) == 1:
        return tables
    rows: list[Row] = []
    for results in zip(*(table.rows for table in tables), strict=True):
        values, verdicts = get_column(results, "value"), [result["verdict"] for result in results]
        rows.append(
            {"mean": float(values.mean()), "min": float(values.min()), "max": float(values.max())}
            | {name: verdicts.count(name) for name in ("holds", "undecided", "fails")}
            | {"claim": results[0]["claim"]}
        )
    note = (
        f"Each claim’s value under the codebooks of seeds {seed} to {seed + len(tables) - 1}, with the same "
        f"queries, and how many seeds gave each verdict. Every other table uses seed {seed}."
    )
    return [tables[0], ReportTable("seeds", "Across codebook seeds", note, rows)]


def get_verdict(estimate: Estimate, expected: tuple[float, float]) -> str:
    if expected[0] < estimate.low and estimate.high < expected[1]:
        return "holds"
    return "fails" if estimate.high < expected[0] or estimate.low > expected[1] else "undecided"


def add_holm_column(rows: Sequence[Row]) -> list[Row]:
    """Return the rows of one family of tests, each with its `p` adjusted for the others."""
    adjusted = adjust_by_holm(get_column(rows, "p")).tolist()
    return [row | {"p (Holm)": p} for row, p in zip(rows, adjusted, strict=True)]


def get_column(rows: Sequence[Mapping[str, Cell]], name: str) -> Array:
    """Return a numeric column, with NaN for None."""
    return np.array([row[name] for row in rows], np.float64)

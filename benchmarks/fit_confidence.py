"""Fit the weights of `confidence` and `no_close_match`, and score them on photo sets that they were not fitted on.

Run `python -m benchmarks.fit_confidence PHOTO_SETS CACHE_DIRECTORY [MODEL]`. It rewrites `background.npz`, and
prints the weights for `presence.py` and `forecast.py` in `search/confidence`. Empty the cache after changing a term.
"""

import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import kendalltau

from benchmarks.confidence_data import (
    RANKERS,
    RankerRun,
    extract_photo_sets,
    fit_background,
    measure_collection,
)
from benchmarks.derived_collections import (
    FAMILIES,
    SYNTHETIC,
    DerivedCollection,
    derive_check_collections,
    derive_fitting_collections,
    get_sources_and_classes,
)
from keyblock.arrays import Array, Columns
from keyblock.search.confidence import novelty
from keyblock.search.confidence.forecast import ABSENCE_DISCOUNT_RATE, ConfidenceTerms, get_weight_key
from keyblock.search.confidence.presence import PresenceTerms
from keyblock.search.rerank.shortlist import get_vector_kind

FALSE_ALARM_RATES = {"fused": 0.08, "neural": 0.03}
"""The share of queries with a good first page that get `no_close_match`. It sets each constant term."""
NEARNESS_FLOOR_QUANTILE = 0.04
"""This is below the rate above, as nearness is not standardized and false alarms concentrate in varied collections."""
GOOD_PRECISION = 0.75
LARGE_IMAGE_COUNT = 200

# The fewer images a collection has, the likelier it lacks a subject: the odds are 1 + this / images.
_ABSENCE_PRIOR_IMAGE_COUNT = 20
# An encoder matches a subject in any style, so the appearance of the collection must not count under `neural`.
_UNUSED_PRESENCE_TERMS = {"fused": (), "neural": ("typicality",)}
# Each of these would be fitted with a sign opposite to its meaning, which is unlikely to hold on other photos.
_UNUSED_CONFIDENCE_TERMS = {("fused", True): ("closeness",), ("neural", True): ("dispersion",)}
_L2_PENALTY = 1e-4
# Without re-ranking, closeness and coherence are nearly collinear.
_COLLINEAR_L2_PENALTY = 1e-3
_WEIGHT_DECIMALS = 2
_SIZE_BAND_EDGES = (0, 12, 40, 150, 600, 3001)
# Small collections cannot have a good P@20.
_GOOD_AVERAGE_PRECISION = 0.5


@dataclass(frozen=True)
class MeasuredCollection:
    """A collection with its run under each ranker. The three masks select among its queries."""

    family: str
    image_count: int
    is_present: Array
    is_absent_photo: Array
    is_synthetic: Array
    runs: dict[tuple[str, bool], RankerRun]
    stored_run: RankerRun

    def get_good_mask(self, method: str) -> Array:
        """Select the queries with a good first page under a vector method's default ranking."""
        mask: Array = self.runs[method, True].precisions_at_20 >= GOOD_PRECISION
        return mask


@dataclass(frozen=True)
class FittedWeights:
    presence: dict[str, Array]
    confidence: dict[tuple[str, bool], Array]

    def compute_margins(self, measured: MeasuredCollection, method: str) -> Array:
        vector_kind = get_vector_kind(method)
        run = measured.runs[vector_kind, False]
        margins = run.presence_terms @ self.presence[vector_kind]
        return np.where(run.has_copy, np.maximum(margins, 0), margins)

    def compute_discounts(self, measured: MeasuredCollection, method: str) -> Array:
        discounts: Array = np.exp(
            ABSENCE_DISCOUNT_RATE * np.minimum(self.compute_margins(measured, method), 0)
        )
        return discounts

    def compute_confidences(self, measured: MeasuredCollection, ranker: tuple[str, bool]) -> Array:
        log_odds = measured.runs[ranker].confidence_terms @ self.confidence[get_weight_key(*ranker)]
        confidences: Array = expit(log_odds) * self.compute_discounts(measured, ranker[0])
        return confidences


def fit_weights(collections: Sequence[MeasuredCollection]) -> FittedWeights:
    """Presence is fitted first, as confidence must be calibrated after its discount."""
    weights = FittedWeights({method: _fit_presence(collections, method) for method in FALSE_ALARM_RATES}, {})
    for key in dict.fromkeys(get_weight_key(*ranker) for ranker in RANKERS):
        is_used = ~np.isin(ConfidenceTerms._fields, _UNUSED_CONFIDENCE_TERMS.get(key, ()))
        blocks = [
            (
                each.runs[ranker].confidence_terms[each.is_present] * is_used,
                each.runs[ranker].average_precisions[each.is_present],
                # Each collection counts by the root of its size: most queries go to large collections.
                np.full(each.is_present.sum(), each.image_count**0.5 / each.is_present.sum()),
                weights.compute_discounts(each, ranker[0])[each.is_present],
            )
            for each in collections
            for ranker in RANKERS
            if get_weight_key(*ranker) == key
        ]
        terms, targets, sample_weights, discounts = map(np.concatenate, zip(*blocks, strict=True))
        penalty = _L2_PENALTY if key[1] else _COLLINEAR_L2_PENALTY
        weights.confidence[key] = _fit_logistic(terms, targets, sample_weights, discounts, penalty)
    return weights


def _fit_presence(collections: Sequence[MeasuredCollection], method: str) -> Array:
    is_used = ~np.isin(PresenceTerms._fields, _UNUSED_PRESENCE_TERMS[method])
    terms = np.concatenate([each.runs[method, False].presence_terms for each in collections]) * is_used
    is_present = np.concatenate([each.is_present for each in collections])
    sample_weights = [
        np.where(
            each.is_present,
            1 / each.is_present.sum(),
            (1 + _ABSENCE_PRIOR_IMAGE_COUNT / each.image_count) / (~each.is_present).sum(),
        )
        for each in collections
    ]
    weights = _fit_logistic(
        terms, is_present, np.concatenate(sample_weights), np.ones(len(terms)), _L2_PENALTY
    )
    is_good = np.concatenate([each.get_good_mask(method) for each in collections])
    weights[-1] -= np.quantile(terms[is_good] @ weights, FALSE_ALARM_RATES[method])
    return weights.round(_WEIGHT_DECIMALS)


def fit_nearness_floors(collections: Sequence[MeasuredCollection]) -> dict[int, float]:
    """For the median size in each band, return the nearness that few stored queries with a good ranking fall below."""
    floors = {}
    for low, high in pairwise(_SIZE_BAND_EDGES):
        band = [each for each in collections if low <= each.image_count < high]
        nearness = [
            each.stored_run.presence_terms[each.stored_run.average_precisions >= _GOOD_AVERAGE_PRECISION, 0]
            for each in band
        ]
        floor = np.quantile(np.concatenate(nearness), NEARNESS_FLOOR_QUANTILE)
        floors[int(np.median([each.image_count for each in band]))] = round(float(floor), _WEIGHT_DECIMALS)
    return floors


def _fit_logistic(
    terms: Array, targets: Array, sample_weights: Array, discounts: Array, penalty: float
) -> Array:
    """Minimize the cross-entropy of `discounts` × expit(`terms` · weights) with `targets` from 0 to 1."""
    shares = sample_weights / sample_weights.sum()

    def compute_loss_and_gradient(weights: Array) -> tuple[float, Array]:
        undiscounted = expit(terms @ weights)
        forecasts = np.clip(undiscounted * discounts, 1e-9, 1 - 1e-9)
        loss = -shares @ (targets * np.log(forecasts) + (1 - targets) * np.log(1 - forecasts))
        gradient = (shares * (forecasts - targets) / (1 - forecasts) * (1 - undiscounted)) @ terms
        return loss + penalty / 2 * weights @ weights, gradient + penalty * weights

    fitted: Array = minimize(compute_loss_and_gradient, np.zeros(terms.shape[1]), jac=True).x
    return fitted.round(_WEIGHT_DECIMALS)


def score_weights(
    weights: FittedWeights, collections: Sequence[MeasuredCollection], ranker: tuple[str, bool]
) -> str:
    """Format the figures. `bias` is mean confidence minus mAP, and `error` its mean magnitude per collection."""
    method = ranker[0]

    def concatenate_values(read: Callable[[MeasuredCollection], Array]) -> Array:
        return np.concatenate([read(each) for each in collections])

    confidences = concatenate_values(lambda each: weights.compute_confidences(each, ranker))
    precisions = concatenate_values(lambda each: each.runs[ranker].average_precisions)
    alarms = concatenate_values(lambda each: weights.compute_margins(each, method) < 0)
    present, absent = (
        concatenate_values(lambda each: each.is_present),
        concatenate_values(lambda each: each.is_absent_photo),
    )
    synthetic = concatenate_values(lambda each: each.is_synthetic)
    good = concatenate_values(lambda each: each.get_good_mask(get_vector_kind(method)))
    biases = [
        (weights.compute_confidences(each, ranker) - each.runs[ranker].average_precisions)[
            each.is_present
        ].mean()
        for each in collections
    ]
    figures = {
        "mAP": precisions[present].mean(),
        "bias": np.mean(biases),
        "error": np.abs(biases).mean(),
        "tau": kendalltau(confidences[present], precisions[present]).statistic,
        "absent confidence": confidences[absent].mean(),
        "synthetic confidence": confidences[synthetic].mean(),
        "alarms: good": alarms[good].mean() if good.any() else np.nan,
        "present": alarms[present].mean(),
        "absent": alarms[absent].mean(),
        "synthetic": alarms[synthetic].mean(),
    }
    return ", ".join(f"{name} {value:.2f}" for name, value in figures.items())


def report_scores(
    weights: FittedWeights, fitting: Sequence[MeasuredCollection], checks: Sequence[MeasuredCollection]
) -> Iterator[str]:
    """Score each family with weights from the other two, then the check collections with the final `weights`."""
    groups = []
    for family in FAMILIES.keys() - {"mixed"}:
        held_out = fit_weights([each for each in fitting if each.family not in (family, "mixed")])
        own = [each for each in fitting if each.family == family]
        groups += [
            (
                f"held out, {family}, large",
                held_out,
                [each for each in own if each.image_count >= LARGE_IMAGE_COUNT],
            ),
            (
                f"held out, {family}, small",
                held_out,
                [each for each in own if each.image_count < LARGE_IMAGE_COUNT],
            ),
            (
                f"held out, {family}, six images",
                held_out,
                [each for each in checks if each.family == family and each.image_count < LARGE_IMAGE_COUNT],
            ),
        ]
    groups += [
        (f"final, published {each.family}", weights, [each])
        for each in checks
        if each.image_count >= LARGE_IMAGE_COUNT
    ]
    for title, scored_weights, collections in sorted(groups, key=lambda group: group[0]):
        for method, is_reranked in RANKERS:
            scores = score_weights(scored_weights, collections, (method, is_reranked))
            yield f"{title}, {method}{', re-ranked' * is_reranked}: {scores}"


def measure_collections(
    images: Columns, cache_directory: Path
) -> tuple[list[MeasuredCollection], list[MeasuredCollection]]:
    """Return the fitting and the check collections. As in real use, each background excludes its own photos."""
    sources = get_sources_and_classes(images["names"])[0]
    backgrounds = {
        family: fit_background(
            images["views"][~np.isin(sources, [SYNTHETIC, *own] if family != "mixed" else [SYNTHETIC])]
        )
        for family, (own, _) in FAMILIES.items()
    }

    def load_or_measure(index: int, collection: DerivedCollection) -> MeasuredCollection:
        path = cache_directory / f"runs-{index}.pickle"
        if not path.exists():
            path.write_bytes(
                pickle.dumps(measure_collection(images, collection, backgrounds[collection.family]))
            )
        is_present = np.isin(collection.queries, collection.present_queries)
        is_synthetic = sources[collection.queries] == SYNTHETIC
        *external_runs, stored_run = pickle.loads(path.read_bytes())
        runs = dict(zip(RANKERS, external_runs, strict=True))
        return MeasuredCollection(
            collection.family,
            len(collection.members),
            is_present,
            ~is_present & ~is_synthetic,
            is_synthetic,
            runs,
            stored_run,
        )

    fitting = [*derive_fitting_collections(images["names"], images["views"])]
    measured = [
        load_or_measure(*each) for each in enumerate([*fitting, *derive_check_collections(images["names"])])
    ]
    return measured[: len(fitting)], measured[len(fitting) :]


def main(photo_directory: Path, cache_directory: Path, model: str = "facebook/dinov2-small") -> None:
    images_path = cache_directory / "images.npz"
    if not images_path.exists():
        columns = extract_photo_sets(photo_directory, model, cache_directory / "encoder")
        np.savez(images_path, allow_pickle=False, **columns)
    images = dict(np.load(images_path))
    background = fit_background(images["views"][get_sources_and_classes(images["names"])[0] != SYNTHETIC])
    float16_arrays = {name: array.astype(np.float16) for name, array in asdict(background).items()}
    np.savez(Path(novelty.__file__).with_name(novelty.BACKGROUND_FILE), allow_pickle=False, **float16_arrays)
    fitting, checks = measure_collections(images, cache_directory)
    weights = fit_weights(fitting)
    for method, values in weights.presence.items():
        print(f"{method!r}: PresenceTerms{tuple(values.tolist())},")
    print(f"NEARNESS_FLOORS = {fit_nearness_floors(fitting)}")
    for key, values in weights.confidence.items():
        print(f"{key!r}: ConfidenceTerms{tuple(values.tolist())},")
    print(*report_scores(weights, fitting, checks), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:4])

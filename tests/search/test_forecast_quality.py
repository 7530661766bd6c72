"""Confidence and feedback with `fused`, on real collections of the photo sets."""

import numpy as np
import pytest

from benchmarks.forecasts import (
    build_trial,
    compare_combine_rules,
    compute_taus,
    enlarge_classes,
    evaluate_feedback,
    read_photo_set,
)
from keyblock import Keyblock
from keyblock.search.ranking import rank_query


@pytest.fixture(scope="module")
def trials(data, tmp_path_factory):
    wang, (database, queries) = read_photo_set(data / "wang"), read_photo_set(data / "caltech")
    sets = {"wang": wang, "caltech": (database, queries[::2]), "enlarged": enlarge_classes(*wang)}
    with Keyblock(tmp_path_factory.mktemp("library")) as library:
        yield {name: build_trial(library, name, *files) for name, files in sets.items()}


@pytest.mark.parametrize("method", ["fused", "vsm"])
def test_mean_confidence_is_near_map(trials, method):
    trial = trials["wang"]
    rankings = [rank_query(trial.corpus, trial.build_query(method, example)) for example in trial.examples]
    precisions = [trial.compute_precision(*pair) for pair in zip(rankings, trial.query_classes, strict=True)]
    assert np.mean([each.confidence for each in rankings]) == pytest.approx(np.mean(precisions), abs=0.1)


def test_no_close_match_is_reported_for_absent_subjects_only(data, tmp_path):
    database, queries = read_photo_set(data / "wang")
    classes = ("beach/", "mountains/", "buildings/", "africa/")
    present = [query for query in queries if query[0].startswith(classes)]
    absent = read_photo_set(data / "caltech")[1][::12]
    members = [file for file in database if file[0].startswith(classes)]
    with Keyblock(tmp_path) as library:
        themed = build_trial(library, "themed", members, present + absent)
        tiny = build_trial(library, "tiny", members[::53], absent)
        rankings = [
            rank_query(themed.corpus, themed.build_query("fused", example)) for example in themed.examples
        ]
        confidences = [
            rank_query(tiny.corpus, tiny.build_query("fused", example)).confidence
            for example in tiny.examples
        ]
    alarms = ["no_close_match" in ranking.reasons for ranking in rankings]
    assert np.mean(alarms[: len(present)]) <= 0.15 and np.mean(alarms[len(present) :]) >= 0.85
    assert len(members[::53]) == 6 and np.mean(confidences) <= 0.35


def test_confidence_forecasts_precision_far_better_than_complexity(trials):
    figures = {name: compute_taus(trial, "fused", classic=False) for name, trial in trials.items()}
    assert (figures["wang"]["confidence"] + figures["caltech"]["confidence"]) / 2 >= 0.5
    for each in figures.values():
        assert each["confidence"] >= max(0.1, 2 * each["complexity"])


@pytest.mark.parametrize("method", ["vsm", "yuv"])
def test_confidence_forecasts_the_papers_methods_too(trials, method):
    figures = compute_taus(trials["wang"], method, classic=False)
    assert figures["confidence"] >= max(0.5, 2 * figures["complexity"])


def test_combine_rules_differ_when_reranked_and_each_gains_from_it(trials):
    reranked, plain = (compare_combine_rules(trials["wang"], "fused", rerank) for rerank in (True, False))
    assert reranked["max_overlap"] < 0.85 and reranked["mean_overlap"] < 0.99
    assert all(reranked[f"{rule}_map"] > plain[f"{rule}_map"] for rule in ("sum", "min", "max", "mean"))


@pytest.mark.parametrize(("name", "gain"), [("caltech", 0.24), ("wang", 0.04)])
def test_marking_the_suggestions_helps_more_than_marking_the_top_five(trials, name, gain):
    figures = evaluate_feedback(trials[name], "fused")
    assert figures["suggested_gain"] >= max(gain, figures["top_gain"])
    assert figures["suggested_common"] > figures["top_common"]

"""Ranking a collection for each topic, as a search would, and scoring the rankings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from keyblock.collection.problems import Problem
from keyblock.collection.query import models
from keyblock.collection.query.complexity_reports import build_example_reports
from keyblock.collection.query.examples import convert_nan_to_none, extract_examples
from keyblock.collection.query.ranking_examples import build_ranking_example
from keyblock.errors import TooLarge, UnreadableImage
from keyblock.evaluation.measures import TopicEvaluator
from keyblock.evaluation.models import Evaluate, Row
from keyblock.evaluation.plan import StudyImages, StudyPlan, Topic
from keyblock.evaluation.result_files import escape_trec_id, format_trec_run
from keyblock.search.confidence import predictors
from keyblock.search.corpus import Corpus, Ranking, RankingExample, RankingQuery
from keyblock.search.methods import METHODS
from keyblock.search.options import Method
from keyblock.search.ranking import rank_queries


@dataclass(frozen=True)
class _PreparedTopic:
    """A topic that is ready to be ranked. `corpus` is None if excluding the examples' own rows suffices."""

    topic: Topic
    examples: list[RankingExample]
    complexity: float | None
    corpus: Corpus | None
    grades: dict[str, int]
    evaluator: TopicEvaluator


class TopicScorer:
    """Extracts each example once, for all methods of the request. A topic whose images all fail is dropped."""

    def __init__(
        self, images: StudyImages, plan: StudyPlan, topics: Sequence[Topic], request: Evaluate
    ) -> None:
        snapshot = images.snapshot
        self.problems: list[Problem] = []
        self._images, self._plan, self._request = images, plan, request
        self._corpus = Corpus(snapshot.segments, snapshot.live_masks, snapshot.model.idf)
        self._labels = np.array(plan.labels[: images.stored_count])
        self._ids = np.array([escape_trec_id(name) for name in images.names[: images.stored_count]], object)
        for topic in plan.topics:
            self._ids[list(topic.ids)] = list(topic.ids.values())
        self._prepared_topics = [prepared for topic in topics if (prepared := self._prepare_topic(topic))]

    def format_qrels(self) -> str:
        return "".join(
            f"{escape_trec_id(prepared.topic.id)} 0 {image} {grade}\n"
            for prepared in self._prepared_topics
            for image, grade in prepared.grades.items()
        )

    def score_method(self, method: Method, with_predictors: bool) -> Iterator[tuple[Row, str]]:
        """Yield each topic's row of measures, and its lines of a TREC run if `request.trec` is set."""
        request, depth = self._request, max(self._request.depth, predictors.PREDICTOR_DEPTH)
        options = method, depth, request.distance, request.combine, request.rerank
        pairs = [(prepared, RankingQuery(prepared.examples, *options)) for prepared in self._prepared_topics]
        shared_rankings = iter(
            rank_queries(self._corpus, [query for topic, query in pairs if not topic.corpus])
        )
        for prepared, query in pairs:
            ranking = rank_queries(prepared.corpus, [query])[0] if prepared.corpus else next(shared_rankings)
            evaluated = ranking.take(slice(request.depth))
            ranked_ids = self._get_ranked_ids(prepared.topic, evaluated)
            row = self._build_row(prepared, query, ranking)
            if with_predictors:
                row |= predictors.compute_classic_predictors(prepared.corpus or self._corpus, query, ranking)
            scores = evaluated.scores.tolist()
            run = format_trec_run(prepared.topic.id, ranked_ids, scores, method) if request.trec else ""
            yield row | prepared.evaluator.score_ranking(ranked_ids), run

    def _build_row(self, prepared: _PreparedTopic, query: RankingQuery, ranking: Ranking) -> Row:
        plan, topic = self._plan, prepared.topic
        return {
            "query": topic.id,
            "method": query.method,
            **({"class": plan.classes[plan.labels[topic.examples[0]]]} if plan.classes else {}),
            "examples": len(prepared.examples),
            "relevant": sum(grade > 0 for grade in prepared.grades.values()),
            "confidence": ranking.confidence,
            "complexity": prepared.complexity,
        }

    def _get_ranked_ids(self, topic: Topic, ranking: Ranking) -> list[str]:
        indices = self._images.get_indices(ranking)
        ids: list[str] = self._ids[indices].tolist()
        # Two topics may spell one image's id differently.
        return list(map(topic.ids.get, indices.tolist(), ids, strict=True)) if topic.ids else ids

    def _prepare_topic(self, topic: Topic) -> _PreparedTopic | None:
        extracted = [result for index in topic.examples if (result := self._extract_example(index))]
        if not extracted:
            return None
        examples = [example for example, _ in extracted]
        complexities = [np.nan if complexity is None else complexity for _, complexity in extracted]
        grades = topic.grades or self._grade_by_class(topic)
        complexity = convert_nan_to_none(float(np.mean(complexities)))
        corpus = self._exclude_identical(topic, examples)
        evaluator = TopicEvaluator(grades, self._request.cutoffs)
        return _PreparedTopic(topic, examples, complexity, corpus, grades, evaluator)

    def _extract_example(self, index: int) -> tuple[RankingExample, float | None] | None:
        images = self._images
        name = images.names[index]
        is_stored = index < images.stored_count
        example = (
            models.QueryExample(name=name) if is_stored else models.QueryExample(image=images.read(index))
        )
        columns = [column for method in self._request.methods for column in METHODS[method].columns]
        try:
            [extracted] = extract_examples(images.snapshot, [example], columns)
        except (UnreadableImage, TooLarge) as error:
            self.problems.append(Problem(name=name, status="failed", reason=error.message.partition(": ")[2]))
            return None
        [report] = build_example_reports(images.snapshot, [extracted], with_blocks=False)
        return build_ranking_example(images.snapshot, extracted, report.percentile), report.complexity

    def _grade_by_class(self, topic: Topic) -> dict[str, int]:
        relevant = self._labels == self._plan.labels[topic.examples[0]]
        relevant[topic.left_out] = False
        return dict.fromkeys(self._ids[relevant].tolist(), 1)

    def _exclude_identical(self, topic: Topic, examples: Sequence[RankingExample]) -> Corpus | None:
        addresses = set(map(self._images.get_address, topic.left_out)) - {e.address for e in examples}
        allowed = list(self._corpus.allowed_masks)
        for segment_index, row in filter(None, addresses):
            mask = allowed[segment_index]
            row_count = self._corpus.segments[segment_index].row_count
            allowed[segment_index] = mask = np.ones(row_count, bool) if mask is None else mask.copy()
            mask[row] = False
        return replace(self._corpus, allowed_masks=allowed) if addresses else None

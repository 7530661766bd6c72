"""Judgments from TREC qrels, for topics of one or more example images."""

from collections.abc import Sequence

from keyblock import limits
from keyblock.collection.fields.name_matching import NameMatcher, normalize_id, require_unique
from keyblock.collection.problems import Problem
from keyblock.errors import Invalid
from keyblock.evaluation.judgment_files import Judgment, TopicLine
from keyblock.evaluation.labels import OWN_COPY_REASON
from keyblock.evaluation.plan import StudyImages, StudyPlan, Topic, build_skip_problem
from keyblock.evaluation.result_files import escape_trec_id


class _ImageResolver:
    """Resolves the user's ids to the indices of a consecutive range of images."""

    def __init__(self, names: Sequence[str], first_index: int) -> None:
        self._matcher = NameMatcher(names)
        self.index_by_name = {name: index for index, name in enumerate(names, first_index)}
        self.index_by_id: dict[str, int | None] = {}

    def resolve_id(self, image_id: str) -> int | None:
        if image_id not in self.index_by_id:
            name = require_unique(image_id, self._matcher.match_name(image_id))
            self.index_by_id[image_id] = self.index_by_name.get(name or "")
        return self.index_by_id[image_id]


def plan_topics(images: StudyImages, lines: Sequence[TopicLine], judgments: Sequence[Judgment]) -> StudyPlan:
    """Keep all judgments, so that a relevant image that the collection lacks is a miss, as for trec_eval."""
    if not judgments:
        raise Invalid("qrels: the file has no row with both a topic and an image")
    stored = _ImageResolver(images.names[: images.stored_count], 0)
    judged = _group_judgments(judgments, stored)
    reason = "the qrels name an image that the collection lacks; if relevant, it is a miss"
    problems = [build_skip_problem(key, reason) for key, index in stored.index_by_id.items() if index is None]
    if len(problems) == len(stored.index_by_id):
        example = f", such as {judgments[0].image!r}, whereas one is named {images.names[0]!r}"
        raise Invalid(f"qrels: the file judges no image of the collection; check its ids{example}")
    topics = []
    for key, requested in _resolve_topics(images, lines, stored, problems).items():
        topic = judged.pop(key, None)
        if not requested.examples:
            reason = "this topic has no example image, and is not scored"
            problems.append(build_skip_problem(f"topic {requested.id}", reason))
        elif not topic or not any(topic.grades[image_id] > 0 for image_id in topic.ids.values()):
            reason = "the collection has no relevant image for this topic, so it is not scored"
            problems.append(build_skip_problem(f"topic {requested.id}", reason))
        else:
            topics.append(topic.model_copy(update={"examples": requested.examples}))
    if not topics:
        cause = f"{problems[-1].name}: {problems[-1].reason}" if lines else "the topics file is empty"
        raise Invalid(
            f"no topic can be scored ({cause}); check the ids, and give QUERIES if they are elsewhere"
        )
    problems += [
        build_skip_problem(f"topic {t.id}", "only the qrels have this topic") for t in judged.values()
    ]
    copies = images.find_identical(sorted({index for topic in topics for index in topic.examples}))
    for topic in topics:
        topic.left_out = sorted({copy for index in topic.examples for copy in copies[index]})
    problems += [
        build_skip_problem(images.names[index], OWN_COPY_REASON) for index in copies if copies[index]
    ]
    return StudyPlan(
        judgments="qrels", queries="topics", uploads=images.uploads, topics=topics, problems=problems
    )


def _group_judgments(judgments: Sequence[Judgment], stored: _ImageResolver) -> dict[str, Topic]:
    topics: dict[str, Topic] = {}
    for line, topic_id, image_id, grade in judgments:
        if (key := normalize_id(topic_id)) not in topics:
            topics[key] = Topic(id=topic_id, examples=[])
        topic, trec_id, index = topics[key], escape_trec_id(image_id), stored.resolve_id(image_id)
        if topic.grades.setdefault(trec_id, grade) != grade:
            raise Invalid(
                f"qrels: line {line} gives {image_id} a second grade for topic {topic_id}; keep one"
            )
        if index is not None and topic.ids.setdefault(index, trec_id) != trec_id:
            raise Invalid(f"qrels: line {line}: {image_id} and {topic.ids[index]} are one image; keep one id")
    return topics


def _resolve_topics(
    images: StudyImages, lines: Sequence[TopicLine], stored: _ImageResolver, problems: list[Problem]
) -> dict[str, Topic]:
    """Look an example up among the uploads first, unless only the collection has its exact name."""
    uploaded = _ImageResolver(images.names[images.stored_count :], images.stored_count)
    topics: dict[str, Topic] = {}
    missing: dict[str, None] = {}
    for line in lines:
        topic = topics.setdefault(normalize_id(line.topic), Topic(id=line.topic, examples=[]))
        for image_id in line.examples:
            is_stored = image_id in stored.index_by_name and image_id not in uploaded.index_by_name
            index = None if is_stored else uploaded.resolve_id(image_id)
            index = stored.resolve_id(image_id) if index is None else index
            if index is None:
                missing[image_id] = None
            elif index not in topic.examples:
                topic.examples.append(index)
            if len(topic.examples) > limits.EXAMPLES:
                raise Invalid(f"topics: topic {topic.id} has over {limits.EXAMPLES} examples; keep fewer")
    reason = "a topic's example is in neither QUERIES nor the collection"
    problems += [build_skip_problem(image_id, reason) for image_id in missing]
    return topics

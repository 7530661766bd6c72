"""A job's problems, stored as one list for each step that had any."""

import json
from collections.abc import Sequence

from keyblock.collection.handle import CollectionHandle
from keyblock.collection.problems import Problem
from keyblock.collection.records import generate_id


def write_report(collection: CollectionHandle, job_id: str, problems: Sequence[Problem]) -> list[str]:
    """Store `problems`, and return the names to add to `JobRecord.report_names`."""
    if not problems:
        return []
    name = f"report-{generate_id()}"
    collection.put_job_object(
        job_id, name, json.dumps([problem.model_dump() for problem in problems]).encode()
    )
    return [name]


def read_report(collection: CollectionHandle, job_id: str, name: str) -> list[Problem]:
    return [Problem.parse(problem) for problem in json.loads(collection.get_job_object(job_id, name))]

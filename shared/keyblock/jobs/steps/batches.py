"""Answering one chunk of a query batch."""

import json
from collections.abc import Iterator, Sequence
from itertools import batched

from keyblock.collection.problems import Problem
from keyblock.collection.query.queries import run_complexity_request, run_search_requests
from keyblock.collection.snapshot import Snapshot
from keyblock.errors import Invalid, KeyblockError
from keyblock.jobs.batch_lines import BatchLine, FailedLine, SearchLine, build_failed_line, parse_batch_line
from keyblock.jobs.chunks import list_chunk, read_chunk
from keyblock.jobs.job_types import BatchJob, JobRecord
from keyblock.jobs.quota import charge_quota_bytes
from keyblock.jobs.reports import write_report
from keyblock.jobs.step_context import StepContext
from keyblock.jobs.step_results import StepResult
from keyblock.jobs.step_types import BatchStep, Step
from keyblock.jobs.transaction import Transaction
from keyblock.validation import Schema

_LINES_PER_SCAN = 64


class BatchResult(StepResult):
    """The output replaces the step's query lines, so `added_bytes` is the difference of their sizes."""

    added_bytes: int

    def apply_changes(self, transaction: Transaction, job: JobRecord, step: Step) -> None:
        super().apply_changes(transaction, job, step)
        charge_quota_bytes(transaction, job, self.added_bytes)


def answer_queries(context: StepContext[BatchStep, BatchJob]) -> None:
    """Each line is stored in the chunk as a file whose name is its line number."""
    collection, job = context.collection, context.job
    lines = read_chunk(collection, list_chunk(collection, context.step)[context.step.span])
    output_lines, problems = [], []
    for group in batched(lines, _LINES_PER_SCAN, strict=False):
        queries = [parse_batch_line(line.data, line.name, job.query_kind) for line in group]
        if context.keeps_crashing:
            crash = Invalid("this query crashed its worker", "worker_crashed")
            queries = [build_failed_line(query.id, crash) for query in queries]
        results = _run_queries(context.get_pinned_snapshot(), queries)
        for line, query, result in zip(group, queries, results, strict=True):
            text = result.model_dump_json().encode()
            if isinstance(result, FailedLine):
                problems.append(
                    Problem(name=f"line {line.name}", status="failed", reason=result.error.message)
                )
            else:
                text = b'{"id":%s,%s' % (json.dumps(query.id).encode(), text[1:])
            output_lines.append(text + b"\n")
    output_name, output = f"results-{int(lines[0].name):012}-{len(lines)}", b"".join(output_lines)
    collection.put_job_object(job.id, output_name, output)
    context.publish_result(
        BatchResult(
            counts={"answered": len(lines) - len(problems), "failed": len(problems)},
            report_names=write_report(collection, job.id, problems),
            output_names=[output_name],
            added_bytes=len(output) - sum(len(line.data) for line in lines),
        )
    )


def _run_queries(snapshot: Snapshot, lines: Sequence[BatchLine]) -> Iterator[Schema]:
    search_results = iter(
        run_search_requests(snapshot, [line for line in lines if isinstance(line, SearchLine)])
    )
    for line in lines:
        if isinstance(line, FailedLine):
            yield line
        else:
            result = (
                next(search_results)
                if isinstance(line, SearchLine)
                else run_complexity_request(snapshot, line)
            )
            yield build_failed_line(line.id, result) if isinstance(result, KeyblockError) else result

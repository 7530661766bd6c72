"""Limits on a collection's jobs. Exports and the read-only token have their own, so they cannot block writes."""

from keyblock import limits
from keyblock.errors import Overloaded, TooLarge
from keyblock.jobs.job_types import BatchJob, JobRecord
from keyblock.jobs.transaction import Transaction

_REMEDY = "delete finished jobs with `keyblock job delete JOB` or DELETE /api/v1/jobs/JOB"


def is_read_token_job(job: JobRecord) -> bool:
    return isinstance(job, BatchJob) and job.quota_bytes is not None


def check_job_quota(transaction: Transaction, job: JobRecord) -> None:
    """Raise `Overloaded` if `job` cannot be added."""
    group, name = _get_quota_group(job), transaction.manifest.name
    limit = limits.READ_TOKEN_OPEN_JOBS if is_read_token_job(job) else limits.OPEN_JOBS
    if sum(_get_quota_group(other) == group for other in transaction.list_open_jobs()) >= limit:
        raise Overloaded(f"'{name}' has {limit} open {group}; wait for some, or cancel them")
    if not is_read_token_job(job):
        return
    if sum(map(is_read_token_job, transaction.jobs)) >= limits.READ_TOKEN_JOBS:
        raise Overloaded(f"'{name}' stores {limits.READ_TOKEN_JOBS} {group}; {_REMEDY}", "quota_exceeded")
    if _count_quota_bytes([*transaction.jobs, job]) > limits.READ_TOKEN_BYTES:
        raise Overloaded(_format_byte_quota_message(name), "quota_exceeded")


def charge_quota_bytes(transaction: Transaction, job: JobRecord, byte_count: int) -> None:
    """Add results to the quota of the read-only token's job. `TooLarge` fails the job, which can be retried."""
    if isinstance(job, BatchJob) and job.quota_bytes is not None:
        job.quota_bytes += byte_count
        if _count_quota_bytes(transaction.jobs) > limits.READ_TOKEN_BYTES:
            raise TooLarge(_format_byte_quota_message(transaction.manifest.name), "quota_exceeded")


def _get_quota_group(job: JobRecord) -> str:
    if job.kind == "export":
        return "exports"
    return "jobs of the read-only token" if is_read_token_job(job) else "jobs"


def _count_quota_bytes(jobs: list[JobRecord]) -> int:
    return sum(job.quota_bytes or 0 for job in jobs if isinstance(job, BatchJob))


def _format_byte_quota_message(collection_name: str) -> str:
    limit = f"{limits.READ_TOKEN_BYTES >> 20:,} MiB"
    return f"the read-only token's batches in '{collection_name}' would exceed {limit}; {_REMEDY}"

"""Duplicate detection in the Python API."""

from collections.abc import Iterable
from itertools import batched

from keyblock.api import operations as ops
from keyblock.api.schemas.duplicates import MAX_REMOVAL_NAME_COUNT, DuplicateReport, RemovedDuplicates
from keyblock.client.arguments import flatten_arguments, require_type
from keyblock.client.handle import CollectionBase
from keyblock.client.jobs import Job, ProgressCallback
from keyblock.errors import Invalid


class DuplicateMethods(CollectionBase):
    """The methods of `Collection` that find and remove copies."""

    def duplicates(self, progress: ProgressCallback | None = None) -> list[list[str]]:
        """Return the names in each group of verified copies, with the image to keep first. Nothing is removed."""
        return self.find_duplicates(progress=progress).groups

    def find_duplicates(
        self, *, similar: bool = False, progress: ProgressCallback | None = None
    ) -> DuplicateReport:
        """Return the groups of copies with their details, and with `similar` also groups of similar images."""
        job_id = self._run_job(ops.FIND_DUPLICATES, progress, similar=similar).id
        pages = list(self.connection.iter_pages(ops.LIST_DUPLICATES, job=job_id))
        return DuplicateReport(
            job=job_id,
            groups=[group for page in pages for group in page.groups],
            details=[group for page in pages for group in page.details],
            similar=[group for page in pages for group in page.similar],
        )

    def remove_duplicates(
        self, report: DuplicateReport, names: Iterable[str] | None = None, *, discard_conflicts: bool = False
    ) -> RemovedDuplicates:
        """Remove `names` (by default all copies in `report`), merge their fields, and return the outcome.

        An image is skipped if it or the image to keep has changed since `report`, if no copy would remain,
        or, without `discard_conflicts`, if one of its values would be lost.
        """
        require_type("report", report, DuplicateReport, "the result of find_duplicates")
        if report.job.rpartition(".")[0] != self.name:
            raise Invalid(f"report: job {report.job} does not belong to collection '{self.name}'")
        if names is None:
            names = (name for group in report.groups for name in group[1:])
        replies = [
            self.connection.call(
                ops.REMOVE_DUPLICATES, job=report.job, names=batch, discard_conflicts=discard_conflicts
            )
            for batch in batched(flatten_arguments(names), MAX_REMOVAL_NAME_COUNT, strict=False)
        ]
        for job_id in (reply.job for reply in replies if reply.job):
            Job(self.connection, job_id).wait()
        return RemovedDuplicates(
            removed=sum(reply.removed for reply in replies),
            skipped=[image for reply in replies for image in reply.skipped],
            discarded=[conflict for reply in replies for conflict in reply.discarded],
        )

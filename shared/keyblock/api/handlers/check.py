"""Starting a check or a purge."""

from keyblock.api.handlers.jobs import start_job
from keyblock.api.schemas.backup import Check
from keyblock.api.schemas.jobs import JobInfo
from keyblock.api.service import Service
from keyblock.collection.recovery import recover_manifest
from keyblock.jobs.job_types import MaintenanceJob
from keyblock.jobs.step_types import MaintenanceStep
from keyblock.jobs.steps.check import build_check_job
from keyblock.validation import CollectionRequest


def check(service: Service, request: Check) -> JobInfo:
    """Jobs are referenced by the manifest, so a damaged manifest is recovered before the job starts."""
    problems = recover_manifest(service.catalog.store, request.collection) if request.repair else []
    collection = service.catalog.open_collection(request.collection)
    return start_job(service, collection, build_check_job(collection, request.repair, problems))


def purge_collection(service: Service, request: CollectionRequest) -> JobInfo:
    job = MaintenanceJob(kind="purge", steps=[MaintenanceStep(purges=True)])
    return start_job(service, service.catalog.open_collection(request.collection), job)

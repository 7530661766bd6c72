"""Starting maintenance: on request, or when a removal makes it due."""

from keyblock.api.handlers.jobs import start_job
from keyblock.api.schemas.jobs import JobInfo
from keyblock.api.service import Service
from keyblock.errors import Overloaded
from keyblock.jobs import engine, maintenance
from keyblock.jobs.job_types import MaintenanceJob
from keyblock.jobs.step_types import MaintenanceStep
from keyblock.jobs.transaction import Transaction
from keyblock.validation import CollectionRequest


def tidy(service: Service, request: CollectionRequest) -> JobInfo:
    job = MaintenanceJob(kind="tidy", steps=[MaintenanceStep()])
    return start_job(service, service.catalog.open_collection(request.collection), job)


def add_tidy_job(transaction: Transaction) -> str | None:
    """Add a maintenance job if one is due, and return its public id."""
    if not maintenance.is_maintenance_due(transaction):
        return None
    job = MaintenanceJob(kind="tidy", steps=[MaintenanceStep()])
    try:
        engine.add_job(transaction, job)
    except Overloaded:
        return None  # The removal is committed, and the next write or the scheduler starts the maintenance.
    return f"{transaction.manifest.name}.{job.id}"

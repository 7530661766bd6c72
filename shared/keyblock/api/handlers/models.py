"""Starting the jobs that change a collection's model."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from keyblock.api.handlers.jobs import start_job
from keyblock.api.schemas.base import Upload
from keyblock.api.schemas.collections import AddEncoder, Train
from keyblock.api.schemas.jobs import JobInfo
from keyblock.api.service import Service
from keyblock.collection.handle import CollectionHandle
from keyblock.errors import Invalid
from keyblock.imaging.names import clean_name
from keyblock.jobs.job_types import MaintenanceJob
from keyblock.jobs.step_types import MaintenanceStep, ModelChanges, PrepareEncoderStep
from keyblock.storage.directory import translate_disk_errors
from keyblock.validation import CollectionRequest


def train(service: Service, request: Train) -> JobInfo:
    settings = request.model_dump(exclude={"collection", "enable", "disable"}, exclude_none=True)
    if settings.get("codebook_size") == 0:
        settings["codebook_size"] = None
    retrains = not (settings or request.enable or request.disable)
    changes = ModelChanges(
        settings=settings, enable=request.enable, disable=request.disable, retrains=retrains
    )
    job = MaintenanceJob(kind="train", steps=[MaintenanceStep(model_changes=changes)])
    return start_job(service, service.catalog.open_collection(request.collection), job)


def add_encoder(service: Service, request: AddEncoder, files: Sequence[Upload]) -> JobInfo:
    if bool(request.model) == bool(files):
        raise Invalid("give either a Hugging Face name as `model`, or the files of a model's directory")
    collection = service.catalog.open_collection(request.collection)
    uploaded_files = {clean_name(file.name): _store_upload(collection, file) for file in files}
    step = PrepareEncoderStep(model_name=request.model, uploaded_files=uploaded_files)
    return start_job(service, collection, MaintenanceJob(kind="encoder", steps=[step]))


def remove_encoder(service: Service, request: CollectionRequest) -> JobInfo:
    job = MaintenanceJob(
        kind="encoder", steps=[MaintenanceStep(model_changes=ModelChanges(removes_encoder=True))]
    )
    return start_job(service, service.catalog.open_collection(request.collection), job)


def _store_upload(collection: CollectionHandle, file: Upload) -> str:
    with translate_disk_errors(Path(tempfile.gettempdir())), tempfile.NamedTemporaryFile() as copy:
        shutil.copyfileobj(file.stream, copy)
        copy.flush()
        return collection.put(Path(copy.name))

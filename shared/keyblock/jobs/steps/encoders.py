"""Preparing a pretrained encoder once, and storing it in the store for every worker."""

import shutil
import tempfile
from pathlib import Path

from keyblock.collection.model_record import EncoderRecord
from keyblock.descriptors.encoders.export import export_encoder
from keyblock.descriptors.encoders.spec import SPEC_FILE, EncoderSpec
from keyblock.errors import Conflict, Unavailable
from keyblock.jobs.step_context import StepContext
from keyblock.jobs.step_types import MaintenanceStep, ModelChanges, PrepareEncoderStep
from keyblock.storage.checksums import compute_checksum


def prepare_encoder(context: StepContext[PrepareEncoderStep]) -> None:
    collection = context.collection
    with tempfile.TemporaryDirectory(prefix="keyblock-") as temporary_directory:
        output_directory = Path(temporary_directory, "prepared")
        output_directory.mkdir()
        model = context.step.model_name or _fetch_uploads(context, Path(temporary_directory, "source"))
        try:
            export_encoder(model, output_directory)
        except Unavailable as error:
            # An `Unavailable` step is retried indefinitely, and an outage of the hub may never end.
            raise Conflict(error.message, "hub_unavailable") from None
        spec, files = EncoderSpec.read(output_directory / SPEC_FILE), sorted(output_directory.iterdir())
        collection.refresh()
        encoder = EncoderRecord(
            name=spec.name,
            reads_text=spec.reads_text,
            files={file.name: collection.put(file) for file in files},
            checksums={file.name: compute_checksum(file.read_bytes()) for file in files},
        )
    context.commit_effect(next_steps=[MaintenanceStep(model_changes=ModelChanges(new_encoder=encoder))])


def _fetch_uploads(context: StepContext[PrepareEncoderStep], directory: Path) -> str:
    """Copy the uploaded files into `directory`, and return the path of the model's own directory."""
    collection, names = context.collection, list(context.step.uploaded_files)
    for name, key in context.step.uploaded_files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(collection.store.get_local_path(collection.prefix + key), directory / name)
    top_names = {name.partition("/")[0] for name in names}
    return str(directory / top_names.pop() if len(top_names) == 1 and "/" in names[0] else directory)

"""The names that a replacing import has claimed without adding an image.

A file that is unchanged, or is skipped as a duplicate, corresponds to an existing image. Without a record of that,
a later file of the same import could replace the image, and the first file would be lost.
"""

import functools
import json
from collections.abc import Iterable

from keyblock.collection.handle import CollectionHandle
from keyblock.collection.naming import ImportScope
from keyblock.jobs.job_types import ImportJob
from keyblock.storage.checksums import compute_checksum


def get_import_scope(collection: CollectionHandle, job: ImportJob) -> ImportScope:
    """Stored claims are read only when a file would otherwise replace an image."""
    object_names = set(job.claim_names)

    @functools.cache
    def load_claims() -> dict[str, list[str]]:
        loaded_objects, objects_by_image = _get_claim_cache(job.id)
        for object_name in object_names - loaded_objects:
            for image_name in json.loads(collection.get_job_object(job.id, object_name)):
                objects_by_image.setdefault(image_name, []).append(object_name)
            loaded_objects.add(object_name)
        return objects_by_image

    return ImportScope(
        job.replaces, job.created_at, lambda name: not object_names.isdisjoint(load_claims().get(name, ()))
    )


def record_claims(collection: CollectionHandle, job: ImportJob, names: Iterable[str]) -> None:
    """Store `names` and add them to `job`. The object is named by its content, so a repeated commit reuses it."""
    if job.replaces and (sorted_names := sorted(names)):
        content = json.dumps(sorted_names).encode()
        object_name = f"claims-{compute_checksum(content):016x}"
        if object_name not in job.claim_names:
            collection.put_job_object(job.id, object_name, content)
            job.claim_names.append(object_name)


@functools.lru_cache(8)
def _get_claim_cache(job_id: str) -> tuple[set[str], dict[str, list[str]]]:
    """Return the objects read so far, and those that claim each image. Some may never have been committed."""
    return set(), {}

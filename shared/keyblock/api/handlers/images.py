"""Fetching and removing images."""

import posixpath
from collections.abc import Iterator

from keyblock.api.handlers.maintenance import add_tidy_job
from keyblock.api.schemas.base import Download
from keyblock.api.schemas.images import GetImage, GetThumbnail, RemovalResult, RemoveImages
from keyblock.api.service import Service
from keyblock.jobs import engine, ordering
from keyblock.jobs.transaction import Transaction


def get_thumbnail(service: Service, request: GetThumbnail) -> Download:
    snapshot = service.catalog.get_current_snapshot(request.collection)
    [address] = snapshot.require_addresses([request.name])

    def render_thumbnail() -> Iterator[bytes]:
        from keyblock.imaging import thumbnails
        from keyblock.imaging.decode import decode_image

        yield thumbnails.encode_thumbnail(decode_image(snapshot.read_preview(address)).pixels, request.size)

    # The thumbnail is rendered lazily, since a client that has cached this version does not read it.
    return Download(
        "image/jpeg", render_thumbnail(), version=f"{snapshot.get_sha256(address)[:32]}-{request.size}"
    )


def get_original(service: Service, request: GetImage) -> Download:
    snapshot = service.catalog.get_current_snapshot(request.collection)
    [address] = snapshot.require_addresses([request.name])
    media_type = f"image/{snapshot.get_text(address, 'format')}"
    filename = posixpath.basename(snapshot.get_name(address))
    return Download(media_type, snapshot.read_originals([address]), filename, snapshot.get_sha256(address))


def remove_images(service: Service, request: RemoveImages) -> RemovalResult:
    def remove_and_plan_maintenance(transaction: Transaction) -> RemovalResult:
        return RemovalResult(
            removed=ordering.remove_names(transaction, request.names), job=add_tidy_job(transaction)
        )

    collection = service.catalog.open_collection(request.collection)
    return engine.commit_change(service.catalog, collection, remove_and_plan_maintenance)

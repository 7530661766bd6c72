"""The `Collection` class of the Python API."""

import io
from collections.abc import Buffer, Iterable, Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING

from keyblock.api import operations as ops
from keyblock.api.schemas.collections import CollectionInfo
from keyblock.api.schemas.imports import AddReport, StartImport
from keyblock.client.arguments import (
    NameLike,
    flatten_arguments,
    get_image_name,
    require_callback,
    require_path,
    require_type,
)
from keyblock.client.backup import BackupMethods
from keyblock.client.duplicates import DuplicateMethods
from keyblock.client.images import ImageMethods
from keyblock.client.jobs import Job, ProgressCallback
from keyblock.client.models import ModelMethods
from keyblock.client.queries import QueryMethods
from keyblock.client.studies import StudyMethods
from keyblock.errors import Invalid
from keyblock.storage.local_files import PathLike
from keyblock.validation import format_value

if TYPE_CHECKING:
    from keyblock.imaging.items import SourceItem


class Collection(QueryMethods, ImageMethods, DuplicateMethods, ModelMethods, StudyMethods, BackupMethods):
    """A handle on the collection `name`, which need not exist yet. `len(collection)` is its image count.

    Methods return when their work is done, and call `progress`, if it is given, with a `JobInfo` a few times a
    second. Every method raises `Invalid` for a wrong argument, `NotFound` for a missing collection, image or
    file, `TooLarge` past a limit, and `Unavailable` if a server is down.
    """

    def __len__(self) -> int:
        return self.info().images

    def __bool__(self) -> bool:
        """A handle is true even if its collection is empty or missing, so `if collection:` sends no request."""
        return True

    def create(self) -> CollectionInfo:
        """Create the collection unless it exists, and return its description."""
        return self._call(ops.CREATE_COLLECTION)

    def delete(self) -> int:
        """Delete the collection permanently, and return the number of images that it had."""
        return self._call(ops.DELETE_COLLECTION).removed

    def add(
        self,
        *paths: PathLike | Iterable[PathLike],
        replace: bool = False,
        progress: ProgressCallback | None = None,
        prefix: str | None = None,
        exclude: str | Iterable[str] = (),
        skip_duplicates: bool = False,
        dry_run: bool = False,
    ) -> AddReport:
        """Add the files, directories and archives in `paths`, and return a report that also lists failed files.

        The collection is created if it is missing. With several directories, each one's name precedes the names
        of its files, and `prefix` precedes every name. `exclude` holds globs to skip. `replace` lets new bytes
        replace an image of the same name, and `skip_duplicates` skips bytes that the collection has under another
        name. `dry_run` predicts the report without decoding or storing anything.
        """
        from keyblock.imaging.sources import iterate_source_items

        roots = [require_path("paths", path) for path in flatten_arguments(*paths)]
        globs = [require_type("exclude", glob, str, "a glob") for glob in flatten_arguments(exclude)]
        prefix = require_type("prefix", prefix or "", str, "a directory name")
        items = iterate_source_items(roots, self.connection.settings.data, prefix=prefix, exclude=globs)
        return self._import_items(items, replace, skip_duplicates, dry_run, progress)

    def add_bytes(
        self,
        files: Iterable[tuple[str, bytes]] | Mapping[str, bytes],
        replace: bool = False,
        progress: ProgressCallback | None = None,
        *,
        skip_duplicates: bool = False,
        dry_run: bool = False,
    ) -> AddReport:
        """Add `files`, which are (name, content) pairs in memory, and return a report.

        `replace`, `skip_duplicates` and `dry_run` are as in `add`.
        """
        pairs = require_type("files", files, Iterable, "(name, bytes) pairs")
        items = chain.from_iterable(map(_unpack_pair, pairs.items() if isinstance(pairs, Mapping) else pairs))
        return self._import_items(items, replace, skip_duplicates, dry_run, progress)

    def remove(self, *names: NameLike | Iterable[NameLike]) -> int:
        """Remove the images `names`, which may also be matches, and return how many. An unknown name removes none."""
        image_names = [get_image_name(name) for name in flatten_arguments(*names)]
        reply = self._call(ops.REMOVE_IMAGES, names=image_names)
        if reply.job:
            try:
                job = Job(self.connection, reply.job)
                if job.info().state != "no_workers":
                    job.wait()
            except KeyboardInterrupt as interruption:
                interruption.add_note("The images are already removed; that job only retrains and cleans up")
                raise
        return reply.removed

    def _import_items(
        self,
        items: Iterable[SourceItem],
        replace: bool,
        skip_duplicates: bool,
        dry_run: bool,
        progress: ProgressCallback | None,
    ) -> AddReport:
        from keyblock.client.adding import run_import
        from keyblock.client.dry_run import predict_import

        require_callback(progress)
        request = StartImport.parse(
            {"collection": self.name, "replace": replace, "skip_duplicates": skip_duplicates}
        )
        if dry_run:
            return predict_import(self.connection, request, items)
        return run_import(self.connection, request, items, progress)


def _unpack_pair(pair: object) -> Iterator[SourceItem]:
    from keyblock.imaging.sources import unpack_upload

    match pair:
        case (str(name), Buffer() as content):
            return unpack_upload(name, io.BytesIO(content))
    raise Invalid(f"files: expected (name, bytes) pairs, got {format_value(pair)}")

"""Reading files, directories and archives as named files. This module imports no array or image library."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

from keyblock.errors import Invalid, NotFound
from keyblock.imaging import archives, formats, takeout, zip_archives
from keyblock.imaging.directories import FoundFile, find_files, label_directories
from keyblock.imaging.exclusion import NamePredicate, compile_exclusions, exclude_nothing
from keyblock.imaging.items import (
    READ_ERRORS,
    Opener,
    RejectedFile,
    SourceFile,
    SourceItem,
    build_failure,
    read_file_items,
)
from keyblock.imaging.names import clean_name, format_display_name

__all__ = ["RejectedFile", "SourceFile"]


@dataclass(frozen=True)
class _SourceRoot:
    """One of the added paths. `label` precedes the names of its files, and is empty if nothing does."""

    path: Path
    label: str
    is_excluded: NamePredicate


def iterate_source_items(
    paths: Iterable[Path],
    data_directory: Path | None = None,
    *,
    prefix: str | None = None,
    exclude: Iterable[str] = (),
) -> Iterator[SourceFile | RejectedFile]:
    """Yield one item for each file in `paths`, reading lazily. `data_directory` is never entered.

    With several directories, each one's name precedes the names of its files. `prefix` is a directory
    name that precedes every name. Files and directories that match a glob of `exclude` are skipped.
    """
    return _walk_roots(_resolve_roots(paths, exclude), data_directory, clean_name(prefix) if prefix else "")


def unpack_upload(
    name: str, stream: IO[bytes], *, skip_system_files: bool = True, taken: str = ""
) -> Iterator[SourceFile | RejectedFile]:
    """Yield the items of one seekable upload. An archive with a `/` in `name` counts as found in a directory.

    Pass `skip_system_files=False` for a local name, which may start with a directory that the user chose.
    `taken` is the capture time from a sidecar, and does not apply to the members of an archive.
    """
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    return _read_items(
        name, lambda: nullcontext(stream), size, exclude_nothing, lambda: taken, skip_system_files
    )


def estimate_item_count(
    paths: Iterable[Path], data_directory: Path | None = None, *, exclude: Iterable[str] = ()
) -> int | None:
    """Estimate the item count of `paths`. Return None for a tar archive, which has no index."""
    item_count = 0
    for root in _resolve_roots(paths, exclude):
        for entry in find_files(root.path, data_directory, root.is_excluded, root.label):
            if isinstance(entry, RejectedFile) or not formats.has_archive_extension(entry.name):
                item_count += 1
            elif entry.name.lower().endswith(".zip"):
                item_count += _count_zip_members(entry.path)
            else:
                return None
    return item_count


def _resolve_roots(paths: Iterable[Path], exclude: Iterable[str]) -> list[_SourceRoot]:
    """Check that every path exists, drop repeated directories, and label the directories if several remain."""
    patterns = [exclude] if isinstance(exclude, str) else list(exclude)
    unique_paths: list[Path] = []
    directories: dict[Path, Path] = {}
    for path in paths:
        if not os.path.lexists(path):
            raise NotFound(f"{format_display_name(str(path))} does not exist; check the path")
        if path.is_dir():
            if path.resolve() in directories:
                continue
            directories[path.resolve()] = path
        unique_paths.append(path)
    labels: dict[Path, str] = {}
    if len(directories) > 1:
        labels = dict(zip(directories.values(), label_directories(list(directories.values())), strict=True))
    return [
        _SourceRoot(path, label := labels.get(path, ""), compile_exclusions(patterns, path, label))
        for path in unique_paths
    ]


def _walk_roots(roots: list[_SourceRoot], data_directory: Path | None, prefix: str) -> Iterator[SourceItem]:
    for root in roots:
        for entry in find_files(root.path, data_directory, root.is_excluded, root.label):
            if isinstance(entry, RejectedFile):
                yield _prepend_directory(entry, prefix)
                continue
            open_file = partial(_open_binary, entry.path)
            find_time = partial(_find_sidecar_time, entry)
            for item in _read_items(entry.name, open_file, entry.size, root.is_excluded, find_time):
                yield _prepend_directory(_prepend_directory(item, root.label), prefix)


def _find_sidecar_time(entry: FoundFile) -> str:
    return takeout.find_sidecar_time(entry.path, takeout.read_sidecar_file) if entry.may_have_sidecar else ""


def _prepend_directory(item: SourceItem, directory: str) -> SourceItem:
    if not directory:
        return item
    raw_name = f"{directory}/{item.name}"
    try:
        return replace(item, name=clean_name(raw_name))
    except Invalid as error:
        return item if isinstance(item, RejectedFile) else build_failure(raw_name, error)


def _read_items(
    raw_name: str,
    open_file: Opener,
    size: int,
    is_excluded: NamePredicate,
    find_capture_time: Callable[[], str],
    skip_system_files: bool = True,
) -> Iterator[SourceItem]:
    """A file found in a directory has a `/` in `raw_name`. If it is an archive, its name prefixes its members."""

    def expand_archive(name: str, stream: IO[bytes], container: str) -> Iterator[SourceItem]:
        prefix = f"{name}/" if "/" in raw_name else ""
        return archives.read_members(name, stream, container, prefix, is_excluded)

    return read_file_items(
        raw_name,
        open_file,
        size,
        exclude_nothing,
        find_capture_time,
        expand_archive=expand_archive,
        skip_system_files=skip_system_files,
    )


def _open_binary(path: str) -> IO[bytes]:
    return open(path, "rb")  # noqa: PTH123


def _count_zip_members(path: str) -> int:
    try:
        with _open_binary(path) as stream, zip_archives.open_zip(stream) as archive:
            return len(zip_archives.list_files(archive))
    except READ_ERRORS:
        return 1

"""Reading the members of zip and tar archives as items, one at a time and without writing them to disk."""

import copy
import io
import stat
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from typing import IO

from keyblock.imaging import formats, takeout, zip_archives
from keyblock.imaging.compression import ExpansionBudget
from keyblock.imaging.exclusion import NamePredicate
from keyblock.imaging.items import (
    READ_ERRORS,
    RejectedFile,
    SourceItem,
    build_rejection,
    read_file_items,
    reject_unknown_content,
)
from keyblock.imaging.tar_archives import NotTarArchive, read_tar_members

_BACKUP_REASON = "a Keyblock backup; restore it with `keyblock import COLLECTION FILE`"
_NESTED_PROBE_BYTES = 256 << 10
"""An inner archive is probed in memory: a backward seek would decompress the outer one from its start."""
_SPECIAL_FILE_REASON = "a link or special file inside an archive"


def read_members(
    name: str, stream: IO[bytes], container: str, prefix: str, is_excluded: NamePredicate
) -> Iterator[SourceItem]:
    """Yield an item for each file in the archive, named `prefix` + its path. Raises if the archive is corrupt."""
    budget = ExpansionBudget(stream.seek(0, io.SEEK_END))
    if container == "zip":
        yield from _read_zip_items(stream, budget, prefix, is_excluded)
    elif _is_backup(stream):
        yield RejectedFile(name, "failed", _BACKUP_REASON)
    else:
        try:
            yield from _read_tar_items(stream, budget, prefix, is_excluded)
        except NotTarArchive:
            yield reject_unknown_content(name)


def _read_zip_items(
    stream: IO[bytes], budget: ExpansionBudget, prefix: str, is_excluded: NamePredicate
) -> Iterator[SourceItem]:
    with zip_archives.open_zip(stream) as archive:
        members = zip_archives.list_files(archive)
        sidecars = {
            name: info for name, info in members if takeout.is_sidecar_candidate(name, info.file_size)
        }

        def read_sidecar(name: str) -> str:
            if member := sidecars.get(name):
                # A damaged sidecar is reported under its own name.
                with suppress(*READ_ERRORS), zip_archives.open_member(archive, member, budget) as content:
                    return takeout.parse_sidecar(content)
            return ""

        for member_name, member in members:
            name = prefix + member_name
            if stat.S_ISLNK(member.external_attr >> 16):
                yield build_rejection(name, "skipped", _SPECIAL_FILE_REASON)
                continue
            opener = partial(zip_archives.open_member, archive, member, budget)
            find_time = partial(takeout.find_sidecar_time, member_name, read_sidecar)
            yield from _read_member(name, opener, member.file_size, is_excluded, find_time, budget.consume)


def _read_tar_items(
    stream: IO[bytes], budget: ExpansionBudget, prefix: str, is_excluded: NamePredicate
) -> Iterator[SourceItem]:
    sidecar_times = _read_takeout_times(stream, copy.copy(budget))
    for member, content in read_tar_members(stream, budget):
        name = prefix + member.name
        if content is not None:
            find_time = partial(takeout.find_sidecar_time, member.name, sidecar_times.get)
            yield from _read_member(name, partial(closing, content), member.size, is_excluded, find_time)
        elif not member.isdir():
            yield build_rejection(name, "skipped", _SPECIAL_FILE_REASON)


def _read_takeout_times(stream: IO[bytes], budget: ExpansionBudget) -> dict[str, str]:
    """Map sidecar names to capture times. This takes an extra pass, so it stops at a member outside `Takeout`."""
    times = {}
    with suppress(*READ_ERRORS):  # The main pass reports the damage.
        for member, content in read_tar_members(stream, budget):
            if member.isfile() and takeout.ARCHIVE_ROOT not in member.name.split("/"):
                break
            is_candidate = takeout.is_sidecar_candidate(member.name, member.size)
            if content and is_candidate and (capture_time := takeout.parse_sidecar(content)):
                times[member.name] = capture_time
    return times


def _is_backup(stream: IO[bytes]) -> bool:
    """Return whether `stream` is an archive from `keyblock export`, whose packs may have image signatures."""
    with suppress(*READ_ERRORS):
        for member, content in read_tar_members(stream, ExpansionBudget(archive_size=0)):
            head = content.read(formats.HEAD_BYTES) if content else b""
            return member.name == formats.BACKUP_MANIFEST and formats.is_manifest(head)
    return False


def _reject_nested_archive(name: str, stream: IO[bytes], container: str) -> Iterator[SourceItem]:
    if formats.has_image_extension(name):
        yield reject_unknown_content(name)
    elif container != "zip" and _is_backup(io.BytesIO(stream.read(_NESTED_PROBE_BYTES))):
        yield RejectedFile(name, "failed", _BACKUP_REASON)
    else:
        yield RejectedFile(name, "skipped", "an archive inside an archive; add it by itself")


_read_member = partial(read_file_items, expand_archive=_reject_nested_archive)

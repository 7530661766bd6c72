"""Carrying the fields of removed copies over to the image that is kept."""

from collections.abc import Sequence
from dataclasses import dataclass

from keyblock.collection.duplicate_results import LiveMember
from keyblock.collection.fields.conflict import FieldConflict
from keyblock.collection.snapshot import Snapshot

_EXIF_COLUMNS = {"EXIF date": "taken", "EXIF camera": "camera"}
"""EXIF values are part of the file, so they cannot be copied to another image."""


@dataclass(frozen=True)
class FieldMerge:
    """The values that the kept image gains, and those that it cannot take."""

    added: dict[str, str]
    conflicts: list[FieldConflict]


def merge_fields(
    snapshot: Snapshot, keep: LiveMember, copies: Sequence[LiveMember], discard_conflicts: bool = False
) -> FieldMerge:
    """Fill the empty fields of `keep` from `copies`, in order.

    A copy with a conflict contributes nothing, as it will stay, unless `discard_conflicts` is true.
    """
    kept_fields, kept_exif = snapshot.get_fields(keep.address), _get_exif(snapshot, keep)
    merge = FieldMerge({}, [])
    for copy in copies:
        fields = snapshot.get_fields(copy.address)
        merged = fields | merge.added | kept_fields
        conflicts = [
            FieldConflict(name=copy.name, field=field, value=value, kept_value=kept_values[field])
            for values, kept_values in ((fields, merged), (_get_exif(snapshot, copy), kept_exif))
            for field, value in values.items()
            if value and value != kept_values[field]
        ]
        merge.conflicts.extend(conflicts)
        if discard_conflicts or not conflicts:
            merge.added.update({field: value for field, value in merged.items() if field not in kept_fields})
    return merge


def _get_exif(snapshot: Snapshot, member: LiveMember) -> dict[str, str]:
    return {label: snapshot.get_text(member.address, column) for label, column in _EXIF_COLUMNS.items()}

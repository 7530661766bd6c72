"""A frozen reader of format 1. The attribute names are its stored keys; no current record type is imported."""

import json
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field

from keyblock.arrays import Array
from keyblock.storage.checksums import build_damage_error, compute_checksum, strip_checksum

type _Key = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]

FIELD_PREFIX = "field:"
_ALIGNMENT = 64


class SegmentV1(BaseModel):
    id: _Key
    rows: int
    bundles: dict[str, _Key]
    deleted: int = 0
    mask: _Key | None = None


class ArtifactV1(BaseModel):
    key: _Key
    images: int
    changes: int
    digest: str | None = None


class ModelV1(BaseModel):
    settings: dict[str, Any]
    encoder: dict[str, Any] | None
    codebook: ArtifactV1 | None
    counts: ArtifactV1 | None
    keyblocks: int
    built: float
    provisional: list[str]
    too_small: bool | None = None


class StepV1(BaseModel):
    action: str
    args: dict[str, Any]
    start: int
    units: int
    sequence: int = 0
    name_overrides: dict[int, str | None] = {}


class JobV1(BaseModel):
    id: str
    kind: str
    state: str
    sealed: bool
    steps: list[StepV1]
    retries: list[StepV1]
    args: dict[str, Any]
    parts: list[str]
    done: int
    unplanned: int
    counts: dict[str, int]
    reports: list[str]
    outputs: list[str]
    files: list[str]
    error: dict[str, Any] | None
    created: float
    updated: float


class ManifestV1(BaseModel):
    name: str
    incarnation: _Key
    deleted: bool
    revision: int
    changes: int
    model: ModelV1
    segments: list[SegmentV1]
    calibrations: dict[str, dict[str, Any]]
    dropped_calibrations: dict[str, str] = {}
    jobs: list[JobV1]
    sweep: dict[str, Any]


def parse_bundle(data: bytes, key: str) -> dict[str, Array]:
    """Return the verified arrays of a bundle: a header length in 4 bytes, a JSON header, and aligned arrays."""
    header_end = 4 + int.from_bytes(data[:4], "little")
    body = memoryview(data)[header_end + -header_end % _ALIGNMENT :]
    header, arrays = json.loads(strip_checksum(data[4:header_end], key)), {}
    for name, (dtype, shape, order, offset, length, checksum) in header.items():
        if compute_checksum(content := body[offset : offset + length]) != checksum:
            raise build_damage_error(key)
        arrays[name] = np.frombuffer(content, np.lib.format.descr_to_dtype(dtype)).reshape(shape, order=order)
    return arrays

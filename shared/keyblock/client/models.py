"""Training and encoders in the Python API."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from keyblock.api import operations as ops
from keyblock.api.schemas.base import Upload
from keyblock.api.schemas.collections import CollectionInfo, KeyblockInfo
from keyblock.client.arguments import flatten_arguments, require_path
from keyblock.client.handle import CollectionBase
from keyblock.client.jobs import ProgressCallback
from keyblock.complexity.options import NBlock, Order, Smoothing
from keyblock.descriptors.options import OptionalDescriptor
from keyblock.errors import NotFound
from keyblock.storage.local_files import PathLike, open_file

_MODEL_FILE_SUFFIXES = (".json", ".model", ".onnx", ".onnx_data", ".safetensors", ".txt")


class ModelMethods(CollectionBase):
    """The methods of `Collection` that change or list its model."""

    def train(
        self,
        grid: int | None = None,
        codebook_size: int | None = None,
        nblock: NBlock | None = None,
        order: Order | None = None,
        smoothing: Smoothing | None = None,
        enable: Sequence[OptionalDescriptor] = (),
        disable: Sequence[OptionalDescriptor] = (),
        progress: ProgressCallback | None = None,
        *,
        seed: int | None = None,
    ) -> CollectionInfo:
        """Change the model settings that are given, or with none retrain, and return the collection's description.

        `grid` is the number of blocks per side, and a `codebook_size` of 0 follows the collection's size.
        `nblock`, `order` and `smoothing` define complexity. `enable` and `disable` name optional descriptors.
        With `seed`, a new codebook is trained from that seed; otherwise training starts from the current one.
        """
        self._run_job(
            ops.TRAIN, progress, grid=grid, codebook_size=codebook_size, nblock=nblock, order=order,
            smoothing=smoothing, enable=flatten_arguments(enable), disable=flatten_arguments(disable), seed=seed,
        )  # fmt: skip
        return self.info()

    def add_encoder(self, model: PathLike, progress: ProgressCallback | None = None) -> CollectionInfo:
        """Encode every image with a pretrained encoder, and return the collection's description.

        `model` is a local directory, which is uploaded, or else a Hugging Face name.
        """
        directory = require_path("model", model).resolve()
        if not directory.is_dir():
            self._run_job(ops.ADD_ENCODER, progress, model=os.fspath(model))
            return self.info()
        if not (directory / "config.json").is_file():
            raise NotFound(f"model: the directory {model} has no config.json", "file_not_found")
        with ExitStack() as stack:
            uploads = [
                Upload(path.relative_to(directory.parent).as_posix(), stack.enter_context(open_file(path)))
                for path in sorted(directory.rglob("*"))
                if path.suffix in _MODEL_FILE_SUFFIXES and path.is_file()
            ]
            self._run_job(ops.ADD_ENCODER, progress, *uploads)
        return self.info()

    def remove_encoder(self) -> CollectionInfo:
        """Remove the encoder and its vectors, and return the collection's description."""
        self._run_job(ops.REMOVE_ENCODER, None)
        return self.info()

    def tidy(self, progress: ProgressCallback | None = None) -> CollectionInfo:
        """Run any maintenance that is due, as servers and `add` do, and return the collection's description."""
        self._run_job(ops.TIDY, progress)
        return self.info()

    def keyblocks(self) -> Iterator[KeyblockInfo]:
        """Yield the entries of the codebook, most used first."""
        for page in self.connection.iter_pages(ops.LIST_KEYBLOCKS, collection=self.name):
            yield from page.keyblocks

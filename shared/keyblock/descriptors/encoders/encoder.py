"""Unit vectors for images and texts, from a prepared model on ONNX Runtime."""

import string
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from tokenizers import Tokenizer

from keyblock.arrays import Array, Pixels
from keyblock.descriptors.encoders.runtime import CPU_PROVIDER, Session, list_gpu_providers, open_session
from keyblock.descriptors.encoders.spec import (
    GPU_IMAGE_MODEL_FILE,
    IMAGE_MODEL_FILE,
    SPEC_FILE,
    TEXT_MODEL_FILE,
    TOKENIZER_FILE,
    EncoderSpec,
    Preprocessing,
    TextPreprocessing,
)
from keyblock.errors import Invalid


class Encoder:
    """A thread-safe prepared model. `get_file_path(name)` returns the local path of one of its files.

    Each tower is loaded on first use. Inputs run one at a time: an int8 product takes its scale from the
    whole tensor, so in a batch each vector would depend on the others.
    """

    def __init__(self, get_file_path: Callable[[str], Path], thread_count: int = 1) -> None:
        self._get_file_path = get_file_path
        self._thread_count = thread_count
        self._spec = EncoderSpec.read(get_file_path(SPEC_FILE))
        self.width = self._spec.width
        self.reads_text = self._spec.reads_text
        self._load_lock = threading.Lock()
        self._image_session: Session | None = None
        self._text_tower: tuple[Tokenizer, Session] | None = None

    def encode_images(self, pixels: Sequence[Pixels]) -> Array:
        """Return the (n, width) float32 unit vectors of working images."""
        vectors = np.empty((len(pixels), self.width), np.float32)
        for row, image in enumerate(pixels):
            output = self._load_image_tower().run(None, build_image_inputs(image, self._spec.preprocessing))[
                0
            ][0]
            vectors[row] = _normalize_vector(
                output if output.ndim == 1 else _pool_tokens(output, self._spec.patch_weight)
            )
        return vectors

    def encode_texts(self, texts: Sequence[str]) -> Array:
        """Return (n, width) float32 unit vectors in the image space. Texts are truncated to the model's length."""
        if not self.reads_text:
            raise Invalid(
                f"The encoder {self._spec.name} does not read text; "
                "add one that does, such as google/siglip-base-patch16-224."
            )
        tokenizer, session = self._load_text_tower()
        names = [value.name for value in session.get_inputs()]
        vectors = np.empty((len(texts), self.width), np.float32)
        for row, text in enumerate(texts):
            inputs = build_text_inputs(text, self._spec.text_preprocessing, tokenizer, names)
            vectors[row] = _normalize_vector(session.run(None, inputs)[0][0])
        return vectors

    def _load_image_tower(self) -> Session:
        with self._load_lock:
            if self._image_session is None:
                self._image_session = self._open_gpu_session() or open_session(
                    self._get_file_path(IMAGE_MODEL_FILE), self._thread_count
                )
            return self._image_session

    def _open_gpu_session(self) -> Session | None:
        """Return a session of the float model if a GPU works. GPU providers have no int8 MatMul kernel."""
        if not (providers := list_gpu_providers()):
            return None
        session = open_session(self._get_file_path(GPU_IMAGE_MODEL_FILE), self._thread_count, providers)
        return None if session.get_providers()[0] == CPU_PROVIDER else session

    def _load_text_tower(self) -> tuple[Tokenizer, Session]:
        with self._load_lock:
            if self._text_tower is None:
                tokenizer = Tokenizer.from_file(str(self._get_file_path(TOKENIZER_FILE)))
                self._text_tower = (
                    tokenizer,
                    open_session(self._get_file_path(TEXT_MODEL_FILE), self._thread_count),
                )
            return self._text_tower


def build_image_inputs(pixels: Pixels, preprocessing: Preprocessing) -> dict[str, Array]:
    """Resize the whole image to the model's square, because a center crop would lose its edges."""
    square = Image.fromarray(pixels).resize((preprocessing.side,) * 2, preprocessing.resample)
    planes = np.asarray(square).transpose(2, 0, 1).astype(np.float32, order="C")
    for plane, mean, deviation in zip(planes, preprocessing.mean, preprocessing.deviation, strict=True):
        plane -= mean / preprocessing.rescale_factor
        plane /= deviation / preprocessing.rescale_factor
    return {"pixel_values": planes[None]}


def build_text_inputs(
    text: str, preprocessing: TextPreprocessing, tokenizer: Tokenizer, names: Sequence[str]
) -> dict[str, Array]:
    """Return the (1, length) model inputs `names` for one text."""
    if preprocessing.lowercase:
        text = text.lower()
    if preprocessing.strip_punctuation:
        text = text.translate(str.maketrans("", "", string.punctuation))
    encoding = tokenizer.encode(text)
    values = {"input_ids": encoding.ids, "attention_mask": encoding.attention_mask}
    return {name: np.array([values[name]], np.int64) for name in names}


def _pool_tokens(tokens: Array, patch_weight: float) -> Array:
    return _normalize_vector(tokens[0]) + patch_weight * _normalize_vector(tokens[1:].mean(axis=0))


def _normalize_vector(vector: Array) -> Array:
    return vector / max(float(np.linalg.norm(vector)), 1e-12)

"""The files and the specification of a prepared encoder. This module does not import ONNX Runtime."""

from pathlib import Path
from typing import Self

from PIL.Image import Resampling
from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError

from keyblock.errors import Damaged

SPEC_FILE = "encoder.json"
IMAGE_MODEL_FILE = "image-int8.onnx"
GPU_IMAGE_MODEL_FILE = "image-float32.onnx"
TEXT_MODEL_FILE = "text-int8.onnx"
TOKENIZER_FILE = "tokenizer.json"
"""This tokenizer pads and truncates every text to the text model's length."""


class Preprocessing(BaseModel, frozen=True):
    """The model's input: a square of `side` pixels, each channel (value × rescale_factor − mean) / deviation.

    The defaults apply to encoders that were stored without those keys.
    """

    side: PositiveInt
    mean: tuple[float, float, float]
    deviation: tuple[float, float, float]
    rescale_factor: PositiveFloat = 1 / 255
    resample: Resampling = Resampling.BICUBIC


class TextPreprocessing(BaseModel, frozen=True):
    """Steps before the tokenizer. Encoders that were stored without them lowercase, as SigLIP 2 requires."""

    lowercase: bool = True
    strip_punctuation: bool = False


class EncoderSpec(BaseModel, frozen=True):
    """A prepared encoder. `revision` is the hub's commit; a model from a directory has none.

    Where the image model returns tokens, the vector is the class token plus `patch_weight` times the mean
    of the others, both at unit length.
    """

    name: str
    revision: str | None
    width: PositiveInt
    reads_text: bool
    preprocessing: Preprocessing
    text_preprocessing: TextPreprocessing = TextPreprocessing()
    patch_weight: float

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise Damaged(f"The encoder's {SPEC_FILE} is damaged; add the encoder again.") from error

"""The `neural` descriptor: a pretrained encoder's unit vector."""

from keyblock.arrays import Columns, Pixels
from keyblock.descriptors.encoders.encoder import Encoder


def extract_image_vector(pixels: Pixels, encoder: Encoder) -> Columns:
    return {"neural": encoder.encode_images([pixels])[0]}


def extract_text_vector(text: str, encoder: Encoder) -> Columns:
    return {"neural": encoder.encode_texts([text])[0]}

"""Keyblock's inputs to a model equal those of transformers' processors."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from keyblock.descriptors.encoders.encoder import build_image_inputs, build_text_inputs
from keyblock.descriptors.encoders.preprocessing import read_image_preprocessing, read_tokenizer
from keyblock.descriptors.encoders.source import locate_model
from keyblock.descriptors.encoders.spec import EncoderSpec
from keyblock.errors import Unavailable
from tests.descriptors.encoders.models import DINO, SIGLIP, SIGLIP2, require_neural_extra
from tests.requirements import skip_or_fail

PIXELS = np.random.default_rng(0).integers(0, 256, (50, 70, 3), np.uint8)
PROCESSORS = {"dinov2": "Bit", "vit": "ViT", "clip": "CLIP", "siglip": "Siglip"}
TEXTS = [
    "a red bus",
    "A Red Bus",
    "A RED BUS!",
    "black/white <photo>, 1950's",
    "ÉGLISE à  Zürich ",
    "sea " * 99,
]


@pytest.fixture
def transformers():
    require_neural_extra()
    import transformers

    return transformers


def locate_or_skip(name):
    try:
        return locate_model(name)
    except Unavailable as error:
        return skip_or_fail(error.message)


def assert_equal_pixels(source, processor):
    """Compare with the processor, with its center crop disabled because Keyblock does not crop."""
    preprocessing = read_image_preprocessing(source, source.read_family())
    size = dict.fromkeys(("height", "width"), preprocessing.side)
    expected = processor(PIXELS, size=size, do_center_crop=False, return_tensors="np").pixel_values
    np.testing.assert_allclose(
        build_image_inputs(PIXELS, preprocessing)["pixel_values"], expected, 1e-5, 1e-5
    )


def get_processor_class(transformers, model_type):
    return getattr(transformers, f"{PROCESSORS[model_type]}ImageProcessorPil")


@pytest.mark.parametrize("model_type", PROCESSORS)
@pytest.mark.parametrize(
    "config",
    [
        {},
        {"do_rescale": False},
        {"do_normalize": False, "resample": 0},
        {"rescale_factor": 1 / 127.5, "image_mean": 1.0, "image_std": 0.5},
        {"size": {"shortest_edge": 256}, "image_mean": [0.1, 0.2, 0.3], "resample": 2},
    ],
    ids=str,
)
def test_pixels_equal_the_processors(transformers, tmp_path, model_type, config):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(config))

    assert_equal_pixels(
        locate_model(str(tmp_path)), get_processor_class(transformers, model_type).from_pretrained(tmp_path)
    )


@pytest.mark.parametrize(("name", "model_type"), [(DINO, "dinov2"), (SIGLIP, "siglip"), (SIGLIP2, "siglip")])
def test_a_published_models_pixels_equal_its_processors(transformers, name, model_type):
    source = locate_or_skip(name)

    assert_equal_pixels(source, get_processor_class(transformers, model_type).from_pretrained(name))


@pytest.mark.parametrize(
    ("model_config", "file_name", "config", "expected_side"),
    [
        ({"model_type": "dinov2"}, "preprocessor_config.json", {"size": {"shortest_edge": 252}}, 252),
        (
            {"model_type": "vit", "image_size": 32},
            "preprocessor_config.json",
            {"size": {"shortest_edge": 40}},
            32,
        ),
        ({"model_type": "dinov2"}, "processor_config.json", {"image_processor": {"crop_size": 28}}, 28),
    ],
)
def test_the_side_is_one_that_the_model_takes(tmp_path, model_config, file_name, config, expected_side):
    (tmp_path / "config.json").write_text(json.dumps(model_config))
    (tmp_path / file_name).write_text(json.dumps(config))
    source = locate_model(str(tmp_path))

    assert read_image_preprocessing(source, source.read_family()).side == expected_side


@pytest.mark.parametrize(("name", "class_name"), [(SIGLIP, "SiglipTokenizer"), (SIGLIP2, "Siglip2Tokenizer")])
def test_tokens_equal_the_published_tokenizers(transformers, name, class_name):
    source = locate_or_skip(name)
    tokenizer, preprocessing = read_tokenizer(source, source.read_family())

    tokens = [
        build_text_inputs(text, preprocessing, tokenizer, ["input_ids"])["input_ids"][0].tolist()
        for text in TEXTS
    ]

    reference = getattr(transformers, class_name).from_pretrained(name)
    assert tokens == reference(TEXTS, padding="max_length", max_length=64, truncation=True).input_ids
    assert tokens[0] == tokens[1]


def test_an_encoder_of_the_first_release_keeps_its_pixels_and_ignores_case():
    stored = {"side": 8, "mean": [0.5] * 3, "deviation": [0.25] * 3}
    spec = EncoderSpec(
        name="old", revision=None, width=1, reads_text=True, preprocessing=stored, patch_weight=0
    )
    resized = np.asarray(Image.fromarray(PIXELS).resize((8, 8), Image.Resampling.BICUBIC), np.float32)

    pixel_values = build_image_inputs(PIXELS, spec.preprocessing)["pixel_values"]

    np.testing.assert_array_equal(pixel_values[0].transpose(1, 2, 0), (resized - 127.5) / 63.75)
    assert spec.text_preprocessing.lowercase


def test_the_hub_client_starts_without_telemetry_and_with_timeouts_that_poll_accepts(monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY", raising=False)
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1500000000")
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "300")
    script = """
import contextlib, pathlib
from keyblock.errors import Invalid
from keyblock.descriptors.encoders.export import export_encoder
with contextlib.suppress(Invalid):
    export_encoder("not a name", pathlib.Path())
from huggingface_hub import constants
print(constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_ETAG_TIMEOUT, constants.HF_HUB_DOWNLOAD_TIMEOUT)
"""

    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)

    assert result.stdout.split() == ["True", "2000000", "300"]

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from keyblock.descriptors.encoders import encoder as encoder_module
from keyblock.descriptors.encoders.encoder import Encoder
from keyblock.descriptors.encoders.runtime import CPU_PROVIDER
from keyblock.descriptors.encoders.spec import (
    GPU_IMAGE_MODEL_FILE,
    IMAGE_MODEL_FILE,
    SPEC_FILE,
    TEXT_MODEL_FILE,
    TOKENIZER_FILE,
    EncoderSpec,
)
from keyblock.errors import Invalid
from tests.descriptors.encoders.models import DINO, SIGLIP, compute_cosines, load_photos, prepare_or_skip

CLASSES = ["buses", "dinosaurs", "elephants", "flowers", "horses"]


@pytest.fixture(scope="session")
def dino(tmp_path_factory):
    return prepare_or_skip(DINO, tmp_path_factory.mktemp("dino"))


@pytest.fixture(scope="session")
def siglip(tmp_path_factory):
    return prepare_or_skip(SIGLIP, tmp_path_factory.mktemp("siglip"))


@pytest.fixture(scope="session")
def sample(data):
    return load_photos(data, CLASSES, 3)


def record_file_requests(directory, requested_names):
    return lambda name: requested_names.append(name) or directory / name


def test_the_spec_names_the_source_and_its_revision(dino):
    spec = EncoderSpec.read(dino / SPEC_FILE)
    assert (spec.name, spec.width, spec.reads_text, len(spec.revision)) == (DINO, 384, False, 40)


def test_photographs_of_one_class_are_nearest_to_each_other(dino, sample):
    pixels, labels = sample
    vectors = Encoder(dino.joinpath).encode_images(pixels)
    assert (vectors.shape, vectors.dtype) == ((15, 384), np.float32)
    nearest = np.argsort(-vectors @ vectors.T, axis=1)[:, :3]
    assert (labels[nearest] == labels[:, None]).all()


def test_int8_vectors_agree_with_transformers(dino, sample):
    import torch
    import transformers

    pixels, spec = sample[0][::3], EncoderSpec.read(dino / SPEC_FILE)
    processor = transformers.BitImageProcessorPil.from_pretrained(DINO)
    size = dict.fromkeys(("height", "width"), spec.preprocessing.side)
    inputs = processor(pixels, size=size, do_center_crop=False, return_tensors="pt")
    with torch.no_grad():
        tokens = transformers.AutoModel.from_pretrained(DINO)(**inputs).last_hidden_state
    normalize = torch.nn.functional.normalize
    expected = normalize(tokens[:, 0]) + spec.patch_weight * normalize(tokens[:, 1:].mean(1))
    assert compute_cosines(Encoder(dino.joinpath).encode_images(pixels), expected).min() > 0.98


def test_a_vector_depends_on_neither_batch_nor_threads(dino, sample):
    pixels = sample[0][::3]
    expected = Encoder(dino.joinpath).encode_images(pixels)
    requested_names = []
    shared = Encoder(record_file_requests(dino, requested_names), thread_count=3)
    with ThreadPoolExecutor(4) as pool:
        unbatched = list(pool.map(lambda image: shared.encode_images([image])[0], pixels))
    np.testing.assert_array_equal(unbatched, expected)
    assert requested_names == [SPEC_FILE, IMAGE_MODEL_FILE]


def test_any_working_image_gives_a_unit_vector(dino):
    encoder = Encoder(dino.joinpath)
    shapes = [(1, 1), (480, 1), (3, 480), (480, 480)]
    uniform_images = [np.full((*shape, 3), 85 * index, np.uint8) for index, shape in enumerate(shapes)]
    np.testing.assert_allclose(np.linalg.norm(encoder.encode_images(uniform_images), axis=1), 1, atol=1e-5)
    assert encoder.encode_images([]).shape == (0, 384)


def test_text_is_rejected_by_an_image_only_model(dino):
    with pytest.raises(Invalid, match=r"does not read text.*siglip"):
        Encoder(dino.joinpath).encode_texts(["a bus"])


def test_running_needs_nothing_from_the_neural_extra(dino):
    script = f"""
import os, pathlib, sys, numpy
from keyblock.descriptors.encoders.encoder import Encoder
encoder = Encoder(pathlib.Path({str(dino)!r}).joinpath)
assert "onnxruntime" not in sys.modules
encoder.encode_images([numpy.zeros((9, 9, 3), "uint8")])
assert not {{"torch", "transformers", "onnx"}} & set(sys.modules)
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize("provider", ["CUDAExecutionProvider", CPU_PROVIDER])
def test_the_float_model_is_used_only_if_the_gpu_provider_starts(dino, sample, monkeypatch, provider):
    pixels = sample[0][:1]
    int8 = Encoder(dino.joinpath).encode_images(pixels)
    open_session = encoder_module.open_session

    def open_fake_gpu_session(path, thread_count, gpu_providers=()):
        session = open_session(path, thread_count)
        session.get_providers = lambda: [provider]
        return session

    monkeypatch.setattr(encoder_module, "list_gpu_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(encoder_module, "open_session", open_fake_gpu_session)
    requested_names = []
    vectors = Encoder(record_file_requests(dino, requested_names)).encode_images(pixels)
    assert requested_names[-1] == (IMAGE_MODEL_FILE if provider == CPU_PROVIDER else GPU_IMAGE_MODEL_FILE)
    assert compute_cosines(vectors, int8) > 0.98


def test_a_text_finds_the_photographs_of_its_class(siglip, sample):
    pixels, labels = sample
    encoder = Encoder(siglip.joinpath)
    scores = (
        encoder.encode_texts([f"a photo of {name}" for name in CLASSES]) @ encoder.encode_images(pixels).T
    )
    assert (labels[np.argsort(-scores, axis=1)[:, :3]] == np.array(CLASSES)[:, None]).all()


def test_any_text_gives_a_unit_vector_without_loading_the_image_model(siglip):
    requested_names = []
    vectors = Encoder(record_file_requests(siglip, requested_names)).encode_texts(
        ["", "?!", "馬 🐎", "sea " * 500, "A Bus!", "a bus"]
    )
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    np.testing.assert_array_equal(vectors[-1], vectors[-2])
    assert requested_names == [SPEC_FILE, TOKENIZER_FILE, TEXT_MODEL_FILE]

import json
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from keyblock.descriptors.encoders.encoder import Encoder
from keyblock.descriptors.encoders.export import export_encoder
from keyblock.descriptors.encoders.hub_settings import configure_hub_client
from keyblock.descriptors.encoders.spec import (
    GPU_IMAGE_MODEL_FILE,
    IMAGE_MODEL_FILE,
    SPEC_FILE,
    TEXT_MODEL_FILE,
    EncoderSpec,
)
from keyblock.errors import Invalid, NotFound, Unavailable
from tests.descriptors.encoders.models import LAYERS, compute_cosines, save_tiny_model

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
NORMALIZED = ((PIXELS / 255 - [0.5, 0.4, 0.3]) / [0.2, 0.3, 0.4]).transpose(0, 3, 1, 2).astype(np.float32)
TEXTS = ["a red bus", "horse"]
TOKENS = [[0, 1, 2, 5, 5, 5, 5, 5], [3, 5, 5, 5, 5, 5, 5, 5]]


@pytest.fixture
def source(tmp_path):
    (tmp_path / "tiny").mkdir()
    return tmp_path / "tiny"


def build_encoder(source):
    export_encoder(str(source), source.parent / "prepared")
    return Encoder((source.parent / "prepared").joinpath)


def assert_rejected(model, tmp_path, error_type, pattern):
    with pytest.raises(error_type, match=pattern) as caught:
        export_encoder(str(model), tmp_path / "prepared")
    assert "\n" not in caught.value.message
    assert not (tmp_path / "prepared" / SPEC_FILE).exists()


def assert_agrees_with_clip(encoder, model):
    import torch

    with torch.no_grad():
        expected = model(torch.tensor(TOKENS), torch.tensor(NORMALIZED))
    assert compute_cosines(encoder.encode_images(list(PIXELS)), expected.image_embeds).min() > 0.995
    assert compute_cosines(encoder.encode_texts(TEXTS), expected.text_embeds).min() > 0.995


def test_a_vit_directory_is_exported_without_output(source, capfd):
    model = save_tiny_model("vit", source)
    import torch

    capfd.readouterr()
    encoder = build_encoder(source)
    assert capfd.readouterr() == ("", "")
    expected = model.vit(torch.tensor(NORMALIZED)).last_hidden_state[:, 0].detach()
    assert compute_cosines(encoder.encode_images(list(PIXELS)), expected).min() > 0.995
    spec = EncoderSpec.read(source.parent / "prepared" / SPEC_FILE)
    assert (spec.name, spec.revision, spec.width, spec.reads_text) == ("tiny", None, 32, False)


def test_a_clip_directory_gives_both_towers(source):
    model = save_tiny_model("clip", source)
    assert_agrees_with_clip(build_encoder(source), model)


@pytest.mark.parametrize("model_type", ["vit", "dinov2", "clip", "siglip"])
def test_every_encoder_layer_runs_in_int8_and_no_file_names_a_local_path(source, model_type):
    save_tiny_model(model_type, source)
    import onnx

    encoder, output_directory = build_encoder(source), source.parent / "prepared"

    for name in (IMAGE_MODEL_FILE, TEXT_MODEL_FILE) if encoder.reads_text else (IMAGE_MODEL_FILE,):
        operators = [node.op_type for node in onnx.load(output_directory / name).graph.node]
        # Query, key, value, output, and the two products of the MLP.
        assert operators.count("MatMulInteger") >= 6 * LAYERS["num_hidden_layers"]
    assert sys.prefix.encode() not in (output_directory / GPU_IMAGE_MODEL_FILE).read_bytes()


@pytest.mark.filterwarnings("ignore")
def test_a_models_own_onnx_file_needs_no_pytorch(source, monkeypatch):
    model = save_tiny_model("clip", source)
    import torch

    class BothTowers(torch.nn.Module):
        def forward(self, tokens, pixels, mask):
            output = self.model(tokens, pixels, mask)
            return output.logits_per_image, output.text_embeds, output.image_embeds

    combined_model = BothTowers().eval()
    combined_model.model = model
    (source / "model.safetensors").unlink()
    (source / "onnx").mkdir()
    torch.onnx.export(
        combined_model,
        (torch.tensor(TOKENS[:1]), torch.tensor(NORMALIZED[:1]), torch.ones(1, 8, dtype=torch.int64)),
        source / "onnx/model.onnx",
        input_names=["input_ids", "pixel_values", "attention_mask"],
        output_names=["logits_per_image", "text_embeds", "image_embeds"],
        dynamic_shapes=(None, {2: torch.export.Dim.AUTO, 3: torch.export.Dim.AUTO}, None),
    )
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "torch", None)
        patch.setitem(sys.modules, "transformers", None)
        encoder = build_encoder(source)
    assert_agrees_with_clip(encoder, model)


def test_a_missing_extra_is_named(source, tmp_path, monkeypatch):
    save_tiny_model("vit", source)
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert_rejected(source, tmp_path, Invalid, r"needs transformers.*make install-neural.*keyblock\[neural\]")


def test_pickled_weights_are_never_loaded(source, tmp_path):
    model = save_tiny_model("vit", source)
    import torch

    (source / "model.safetensors").unlink()
    torch.save(model.state_dict(), source / "pytorch_model.bin")
    assert_rejected(source, tmp_path, Invalid, "convert them to safetensors")


def test_a_models_own_code_is_never_run(source):
    save_tiny_model("vit", source)
    (source / "custom.py").write_text("raise SystemExit('The model ran its own code')")
    config = json.loads((source / "config.json").read_text())
    config["auto_map"] = {"AutoModel": "custom.Model", "AutoConfig": "custom.Config"}
    (source / "config.json").write_text(json.dumps(config))
    assert build_encoder(source).width == 32


def test_absent_weights_are_not_filled_with_random_ones(source, tmp_path):
    save_tiny_model("vit", source)
    config = json.loads((source / "config.json").read_text())
    (source / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    assert_rejected(source, tmp_path, Invalid, "weights of tiny lack")


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "preprocessor_config.json"])
def test_a_truncated_file_gives_a_one_line_error(source, tmp_path, name):
    save_tiny_model("vit", source)
    (source / name).write_bytes((source / name).read_bytes()[:20])
    assert_rejected(source, tmp_path, Invalid, "cannot be prepared")


def test_a_directory_without_a_model_is_rejected(source, tmp_path):
    assert_rejected(source, tmp_path, Invalid, r"has no config\.json")


def test_a_text_only_model_is_rejected(source, tmp_path):
    (source / "config.json").write_text('{"model_type": "bert"}')
    assert_rejected(source, tmp_path, Invalid, r"type bert\) is not an image encoder")


@pytest.mark.parametrize("name", ["", "./no/such/directory", "two words"])
def test_an_invalid_model_name_is_rejected(tmp_path, name):
    assert_rejected(name, tmp_path, Invalid, "neither a directory nor")


@pytest.fixture
def set_hub_port(monkeypatch, tmp_path):
    configure_hub_client()
    import huggingface_hub.constants

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    return lambda port: monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", f"http://127.0.0.1:{port}")


@pytest.mark.parametrize("status", [401, 403, 404])
def test_an_unknown_name_is_not_found(tmp_path, set_hub_port, status):
    class ErrorHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), ErrorHandler) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        set_hub_port(hub.server_port)
        assert_rejected("nobody/nothing", tmp_path, NotFound, "check the spelling")
        hub.shutdown()


def test_no_network_suggests_a_directory(tmp_path, set_hub_port):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        set_hub_port(unlistening_socket.getsockname()[1])
        assert_rejected("facebook/dinov2-small", tmp_path, Unavailable, "name a directory")

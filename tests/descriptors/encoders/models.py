"""Encoders for tests: real ones from the hub, and tiny ones with random weights."""

import importlib.util
import json

import numpy as np

from keyblock.descriptors.encoders.export import export_encoder
from keyblock.descriptors.encoders.hub_settings import configure_hub_client
from keyblock.errors import Unavailable
from keyblock.imaging.decode import decode_image
from tests.requirements import skip_or_fail

DINO = "facebook/dinov2-small"
SIGLIP = "google/siglip-base-patch16-224"
SIGLIP2 = "google/siglip2-base-patch16-224"
LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
VISION = LAYERS | {"image_size": 32, "patch_size": 8}
WORDS = ["a", "red", "bus", "horse", "<unknown>", "<end>"]


def require_neural_extra():
    configure_hub_client()
    for package in ("onnx", "torch", "transformers"):
        if importlib.util.find_spec(package) is None:
            skip_or_fail(f"{package} is not installed; run `make install-neural`")


def prepare_or_skip(name, directory):
    require_neural_extra()
    try:
        export_encoder(name, directory)
    except Unavailable as error:
        skip_or_fail(error.message)
    return directory


def load_photos(data, classes, count_per_class):
    """Return the first Wang photographs of each class, and their classes."""
    paths = [
        path
        for name in classes
        for path in sorted((data / "wang/database" / name).iterdir())[:count_per_class]
    ]
    return [decode_image(path.read_bytes()).pixels for path in paths], np.repeat(classes, count_per_class)


def save_tiny_model(model_type, directory):
    """Save a tiny model in the hub's format, and return it."""
    require_neural_extra()
    import torch
    import transformers

    torch.manual_seed(0)
    if model_type == "vit":
        model = transformers.ViTForImageClassification(transformers.ViTConfig(**VISION))
    elif model_type == "dinov2":
        model = transformers.Dinov2Model(transformers.Dinov2Config(**VISION))
    else:
        text = LAYERS | {"vocab_size": 6, "max_position_embeddings": 8, "bos_token_id": 0, "eos_token_id": 5}
        towers = {"text_config": text, "vision_config": VISION}
        if model_type == "clip":
            model = transformers.CLIPModel(transformers.CLIPConfig(**towers, projection_dim=16))
        else:
            model = transformers.SiglipModel(transformers.SiglipConfig(**towers))
        _publish_tokenizer(directory)
    model.eval().save_pretrained(directory)
    preprocessor = {"size": 32, "image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.3, 0.4]}
    (directory / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    return model


def _publish_tokenizer(directory):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "<unknown>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("$A <end>", special_tokens=[("<end>", 5)])
    directory.mkdir(exist_ok=True)
    tokenizer.save(str(directory / "tokenizer.json"))
    (directory / "tokenizer_config.json").write_text(json.dumps({"pad_token": {"content": "<end>"}}))


def compute_cosines(unit_vectors, vectors):
    """Return the cosine of each pair of rows."""
    vectors = np.asarray(vectors)
    return (unit_vectors * vectors).sum(axis=1) / np.linalg.norm(vectors, axis=1)

"""Reading a published model's preprocessing, with the defaults that transformers' processors apply."""

from typing import Any

from tokenizers import Tokenizer

from keyblock.descriptors.encoders.families import ModelFamily
from keyblock.descriptors.encoders.source import CONFIG_FILE, PREPROCESSOR_FILE, ModelSource
from keyblock.descriptors.encoders.spec import TOKENIZER_FILE, Preprocessing, TextPreprocessing

_PROCESSOR_FILE = "processor_config.json"
_TOKENIZER_CONFIG_FILE = "tokenizer_config.json"
_DEFAULT_SIDE = 224


def read_image_preprocessing(source: ModelSource, family: ModelFamily) -> Preprocessing:
    """Return the published preprocessing, without its centre crop."""
    config = _read_image_processor(source)
    mean, deviation = config.get("image_mean", family.image_mean), config.get("image_std", family.image_std)
    if not config.get("do_normalize", True):
        mean, deviation = 0, 1
    return Preprocessing(
        side=_get_published_side(source, family, config),
        mean=_expand_channels(mean),
        deviation=_expand_channels(deviation),
        rescale_factor=config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1,
        resample=config.get("resample", family.resample),
    )


def get_export_side(source: ModelSource, family: ModelFamily) -> int:
    """Return the input size for which the image tower is exported."""
    config = source.read_json(CONFIG_FILE)
    if family.patches_per_side:
        return family.patches_per_side * int(config["patch_size"])
    return int((config.get("vision_config") or config).get("image_size", _DEFAULT_SIDE))


def get_text_length(source: ModelSource, family: ModelFamily) -> int:
    text_config = source.read_json(CONFIG_FILE).get("text_config") or {}
    return int(text_config.get("max_position_embeddings", family.text_length))


def read_tokenizer(source: ModelSource, family: ModelFamily) -> tuple[Tokenizer, TextPreprocessing] | None:
    """Return the tokenizer, and the steps that transformers applies before it. None without `tokenizer.json`."""
    paths = source.fetch_files(TOKENIZER_FILE)
    if not paths:
        return None
    config, length = source.read_json(_TOKENIZER_CONFIG_FILE), get_text_length(source, family)
    padding = config["pad_token"]
    token = padding["content"] if isinstance(padding, dict) else padding
    tokenizer = Tokenizer.from_file(str(paths[0]))
    # The length is fixed, because SigLIP reads its vector from the last position.
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length, pad_token=token, pad_id=tokenizer.token_to_id(token))
    return tokenizer, TextPreprocessing(
        lowercase=config.get("do_lower_case", family.lowercase_text),
        strip_punctuation=config.get("tokenizer_class") == "SiglipTokenizer",
    )


def _read_image_processor(source: ModelSource) -> dict[str, Any]:
    """transformers 5 saves it inside `processor_config.json`. A null value means the default."""
    nested = (
        source.read_json(_PROCESSOR_FILE).get("image_processor")
        if source.fetch_files(_PROCESSOR_FILE)
        else None
    )
    config = nested or source.read_json(PREPROCESSOR_FILE)
    return {name: value for name, value in config.items() if value is not None}


def _get_published_side(source: ModelSource, family: ModelFamily, config: dict[str, Any]) -> int:
    if not family.patches_per_side:
        return get_export_side(source, family)
    size = config.get("crop_size") or config.get("size", _DEFAULT_SIDE)
    return int(size.get("height") or size["shortest_edge"]) if isinstance(size, dict) else int(size)


def _expand_channels(value: Any) -> Any:
    return (value,) * 3 if isinstance(value, int | float) else value

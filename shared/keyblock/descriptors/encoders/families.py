"""The supported model architectures."""

from dataclasses import dataclass

from PIL.Image import Resampling

_CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
_CLIP_STD = (0.26862954, 0.26130258, 0.27577711)


@dataclass(frozen=True)
class ModelFamily:
    """One `model_type` of transformers. The outputs have the names that Optimum gives them in ONNX files."""

    model_class: str
    image_outputs: tuple[str, ...]
    text_outputs: tuple[str, ...] = ()
    text_length: int = 0
    patch_weight: float = 0.0
    patches_per_side: int | None = None
    """This is set for models that accept any input size. The others run at their training size."""
    image_mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    """This and the following fields apply where the model's own configuration files omit them."""
    image_std: tuple[float, float, float] = (0.5, 0.5, 0.5)
    resample: Resampling = Resampling.BICUBIC
    lowercase_text: bool = False


FAMILIES = {
    "dinov2": ModelFamily(
        "Dinov2Model",
        ("last_hidden_state",),
        patch_weight=0.25,
        patches_per_side=14,
        image_mean=_CLIP_MEAN,
        image_std=_CLIP_STD,
    ),
    "vit": ModelFamily("ViTModel", ("last_hidden_state",), resample=Resampling.BILINEAR),
    "clip": ModelFamily(
        "CLIPModel",
        ("image_embeds",),
        ("text_embeds",),
        text_length=77,
        image_mean=_CLIP_MEAN,
        image_std=_CLIP_STD,
    ),
    "siglip": ModelFamily(
        "SiglipModel",
        ("image_embeds", "pooler_output"),
        ("text_embeds", "pooler_output"),
        text_length=64,
        lowercase_text=True,
    ),
}

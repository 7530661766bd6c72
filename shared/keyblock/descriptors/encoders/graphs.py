"""A model's float ONNX graphs: the published ones if it has any, otherwise a PyTorch export."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx

from keyblock.descriptors.encoders.families import ModelFamily
from keyblock.descriptors.encoders.preprocessing import get_export_side, get_text_length
from keyblock.descriptors.encoders.source import CONFIG_FILE, ModelSource
from keyblock.errors import Invalid

OPSET = 20
"""This is the first opset with a Gelu operator."""


@dataclass(frozen=True)
class TowerGraphs:
    """Graphs with one output each. `image` takes (1, 3, side, side) floats, and `text` (1, length) token ids."""

    image: onnx.ModelProto
    text: onnx.ModelProto | None

    def get_fixed_side(self) -> int | None:
        """Return the image graph's input size, or None if it is dynamic."""
        side: int = self.image.graph.input[0].type.tensor_type.shape.dim[-1].dim_value
        return side if side > 0 else None


def load_published_graphs(source: ModelSource, family: ModelFamily) -> TowerGraphs | None:
    """Load the model's own ONNX files, which are one per tower or one for both."""
    image = _load_published_tower(source, "vision_model.onnx", ("pixel_values",), family.image_outputs)
    if image is None:
        return None
    if not family.text_outputs:
        return TowerGraphs(image, None)
    inputs = ("input_ids", "attention_mask")
    return TowerGraphs(image, _load_published_tower(source, "text_model.onnx", inputs, family.text_outputs))


def _load_published_tower(
    source: ModelSource, name: str, inputs: tuple[str, ...], outputs: tuple[str, ...]
) -> onnx.ModelProto | None:
    for candidate in (f"onnx/{name}", name, "onnx/model.onnx", "model.onnx"):
        # The wildcard also fetches external weight files.
        if source.directory / candidate not in source.fetch_files(f"{candidate}*"):
            continue
        model = onnx.load(source.directory / candidate)
        input_names = [value.name for value in model.graph.input if value.name in inputs]
        output_names = [
            output for output in outputs if any(output == value.name for value in model.graph.output)
        ]
        if input_names and output_names:
            return onnx.utils.Extractor(model).extract_model(input_names, output_names[:1])
    return None


def export_towers(source: ModelSource, family: ModelFamily) -> TowerGraphs:
    """Export with PyTorch, for one image or one text of a fixed size."""
    import torch

    model, side = load_model(source, family), get_export_side(source, family)
    pixels = torch.zeros(1, 3, side, side)
    if not family.text_outputs:
        return TowerGraphs(
            export_graph(model, lambda m, x: m(x).last_hidden_state, "pixel_values", pixels), None
        )
    tokens = torch.ones(1, get_text_length(source, family), dtype=torch.int64)
    return TowerGraphs(
        export_graph(model, lambda m, x: m.get_image_features(x).pooler_output, "pixel_values", pixels),
        export_graph(model, lambda m, x: m.get_text_features(x).pooler_output, "input_ids", tokens),
    )


def load_model(source: ModelSource, family: ModelFamily) -> Any:
    """Return an instance of the transformers class, with the model's weights.

    transformers never reads the directory, so no file in it can be executed or unpickled.
    """
    import torch
    import transformers
    from safetensors.torch import load_file

    shards = source.fetch_files("model.safetensors") or source.fetch_files("model-*-of-*.safetensors")
    if not shards:
        raise Invalid(
            f"{source.name} has no model.safetensors and no usable model.onnx; "
            "weights in a pickle (.bin, .pt) can run code, so convert them to safetensors first."
        )
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model_class = getattr(transformers, family.model_class)
    model, report = model_class.from_pretrained(
        None,
        config=model_class.config_class.from_dict(source.read_json(CONFIG_FILE)),
        state_dict={name: weights for shard in shards for name, weights in load_file(shard).items()},
        attn_implementation="eager",
        dtype=torch.float32,
        output_loading_info=True,
    )
    # Missing weights are filled with random ones. Classifiers ship without the pooler, which is not used.
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith("pooler.")):
        raise Invalid(f"The weights of {source.name} lack {missing[0]}; download the model again.")
    return model.eval()


def export_graph(model: Any, forward: Callable[[Any, Any], Any], name: str, example: Any) -> onnx.ModelProto:
    """Return the graph of `forward(model, input)`, for one input of the example's shape."""
    import torch

    class Tower(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, inputs: Any) -> Any:
            return forward(self.model, inputs)

    program = torch.onnx.export(
        Tower().eval(), (example,), input_names=[name], opset_version=OPSET, verbose=False
    )
    graph_model: onnx.ModelProto = program.model_proto
    # Node metadata holds stack traces with local paths, which would change the model's version.
    for node in graph_model.graph.node:
        node.ClearField("metadata_props")
    return graph_model

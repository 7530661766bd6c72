"""Dynamic int8 quantization by ONNX Runtime, after preparing the float model for activation outliers.

Without the preparation, the cosine between SigLIP's int8 and float text vectors falls from 0.998 to 0.86.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from keyblock.arrays import Array, Columns
from keyblock.descriptors.encoders.runtime import open_session

_MAX_RELATIVE_ERROR = 0.1
"""A MatMul stays in float32 if int8 activations would change its typical row by a larger fraction."""


def write_quantized_model(model: onnx.ModelProto, calibration_inputs: Sequence[Columns], path: Path) -> None:
    """Write `model` with int8 weights to `path`. `model` itself is modified."""
    if not (node_names := _smooth_activations(model, calibration_inputs)):
        onnx.save(model, path)
        return
    # `open_session` has imported ONNX Runtime by now, with its telemetry disabled.
    from onnxruntime.quantization import quantize_dynamic

    # Without VNNI, x86 adds two uint8 × int8 products in 16 bits, which only 7-bit weights cannot overflow.
    quantize_dynamic(
        model, path, ["MatMul"], per_channel=True, reduce_range=True, nodes_to_quantize=node_names
    )


def _smooth_activations(model: onnx.ModelProto, calibration_inputs: Sequence[Columns]) -> list[str]:
    """Apply SmoothQuant (Xiao et al.) to the MatMul nodes that tolerate int8, and return their names."""
    graph, node_names = model.graph, []
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    nodes_by_input = defaultdict(list)  # Query, key and value share one input.
    for node in graph.node:
        tensor = tensors.get(node.input[1]) if node.op_type == "MatMul" else None
        if tensor is not None and len(tensor.dims) == 2 and tensor.data_type == onnx.TensorProto.FLOAT:
            nodes_by_input[node.input[0]].append(node)
    for name, rows in _record_activations(model, list(nodes_by_input), calibration_inputs).items():
        nodes = nodes_by_input[name]
        weights = [numpy_helper.to_array(tensors[node.input[1]]) for node in nodes]
        joined = np.hstack(weights)
        factors = _compute_smoothing_factors(rows, joined)
        if _compute_rounding_error(rows / factors, joined * factors[:, None]) > _MAX_RELATIVE_ERROR:
            continue
        graph.initializer.append(numpy_helper.from_array(1 / factors, f"{name}/factors"))
        scaling = helper.make_node("Mul", [name, f"{name}/factors"], [f"{name}/smoothed"])
        graph.node.insert(list(graph.node).index(nodes[0]), scaling)
        for node, matrix in zip(nodes, weights, strict=True):
            node.name = f"{node.output[0]}/matmul"
            node.input[:] = f"{name}/smoothed", f"{node.name}/weights"
            graph.initializer.append(numpy_helper.from_array(matrix * factors[:, None], node.input[1]))
            node_names.append(node.name)
    used_names = {name for node in graph.node for name in node.input}
    for name in tensors.keys() - used_names:
        graph.initializer.remove(tensors[name])
    return node_names


def _record_activations(model: onnx.ModelProto, names: list[str], inputs: Sequence[Columns]) -> Columns:
    """Return the (tokens, channels) values of each named tensor on `inputs`."""
    if not names:
        return {}
    output_count = len(model.graph.output)
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names)
    session = open_session(model.SerializeToString())
    del model.graph.output[output_count:]
    outputs = [session.run(names, feed) for feed in inputs]
    return {
        name: np.vstack([tensor.reshape(-1, tensor.shape[-1]) for tensor in tensors])
        for name, *tensors in zip(names, *outputs, strict=True)
    }


def _compute_smoothing_factors(rows: Array, weights: Array) -> Array:
    """Return each channel's factor that moves from activations to weights (SmoothQuant, Eq. 4, α = 0.5)."""
    peaks = np.abs(rows).max(axis=0)
    # A channel with a small peak here may be large on other inputs, so it is not amplified.
    peaks = np.maximum(peaks, np.median(peaks))
    factors: Array = np.sqrt((peaks + 1e-6) / (np.abs(weights).max(axis=1) + 1e-6))
    return factors


def _compute_rounding_error(rows: Array, weights: Array) -> float:
    """Return the median relative error of a row of the product, if all rows share one 8-bit scale."""
    step = max(np.ptp(rows) / 255, 1e-12)
    sample = rows[:: max(1, len(rows) // 64)]
    errors = np.linalg.norm((np.round(sample / step) * step - sample) @ weights, axis=1)
    return float(np.median(errors / (np.linalg.norm(sample @ weights, axis=1) + 1e-12)))

import numpy as np
import pytest

from keyblock.descriptors.encoders.runtime import open_session
from tests.descriptors.encoders.models import require_neural_extra


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def quantize_matmul(tmp_path):
    """Return a function that quantizes `x @ weights`, and returns its int8 matrices and a function that runs it."""
    require_neural_extra()
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    from keyblock.descriptors.encoders.quantization import write_quantized_model

    def quantize(weights, calibration_rows):
        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
        constants = [numpy_helper.from_array(weights.astype(np.float32), "w")]
        graph = helper.make_graph(
            [helper.make_node("MatMul", ["x", "w"], ["y"])], "test", [x], [y], constants
        )
        model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])
        path = tmp_path / "model.onnx"
        write_quantized_model(model, [{"x": calibration_rows.astype(np.float32)}], path)
        session = open_session(path)
        tensors = map(numpy_helper.to_array, onnx.load(path).graph.initializer)
        return (
            [tensor for tensor in tensors if tensor.dtype == np.int8 and tensor.ndim == 2],
            lambda rows: session.run(None, {"x": rows.astype(np.float32)})[0],
        )

    return quantize


def compute_relative_error(actual, expected):
    return np.median(np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1))


def test_an_outlier_channel_does_not_reduce_the_precision_of_the_others(random, quantize_matmul):
    channel_scales = np.r_[300, np.ones(63)]
    weights = random.normal(size=(64, 32)) / channel_scales[:, None]
    calibration_rows, rows = random.normal(size=(2, 50, 64)) * channel_scales
    int8_matrices, run = quantize_matmul(weights, calibration_rows)
    assert len(int8_matrices) == 1
    assert compute_relative_error(run(rows), rows @ weights) < 0.03


def test_each_output_channel_keeps_its_own_precision(random, quantize_matmul):
    output_scales = np.r_[0, np.logspace(-3, 3, 31)]
    weights, rows = random.normal(size=(64, 32)) * output_scales, random.normal(size=(50, 64))
    actual = quantize_matmul(weights, rows)[1](rows)
    assert not actual[:, 0].any()
    assert compute_relative_error(actual[:, 1:].T, (rows @ weights)[:, 1:].T) < 0.05


def test_a_matmul_with_an_outlier_token_stays_in_float(random, quantize_matmul):
    weights, rows = random.normal(size=(64, 32)), random.normal(size=(50, 64))
    rows[7] *= 1000
    int8_matrices, run = quantize_matmul(weights, rows)
    assert not int8_matrices
    assert compute_relative_error(run(rows), rows @ weights) < 1e-5


def test_two_products_fit_the_16_bit_accumulator_of_a_cpu_without_vnni(random, quantize_matmul):
    (int8_matrices,), _ = quantize_matmul(random.normal(size=(64, 32)), random.normal(size=(50, 64)))
    assert 2 * 255 * int(np.abs(int8_matrices).max()) <= np.iinfo(np.int16).max

"""ONNX Runtime sessions without logging or telemetry, on a GPU if one is available."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

type Session = Any

CPU_PROVIDER = "CPUExecutionProvider"
GPU_PROVIDERS = ("CUDAExecutionProvider", "MIGraphXExecutionProvider", "ROCMExecutionProvider")


def _import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads this at import.
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(4)  # Errors are raised as exceptions.
    return onnxruntime


def list_gpu_providers() -> list[str]:
    """Return the GPU providers of this ONNX Runtime build, whether or not a device is present."""
    available = _import_onnxruntime().get_available_providers()
    return [provider for provider in GPU_PROVIDERS if provider in available]


def open_session(model: Path | bytes, thread_count: int = 1, gpu_providers: Sequence[str] = ()) -> Session:
    """Load a model on the first of `gpu_providers` that works, or on the CPU_PROVIDER."""
    runtime = _import_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = thread_count
    # Idle threads would otherwise spin, and take the cores from decoding and searching.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # On a CPU_PROVIDER the fused kernel is several times slower than the Add and LayerNormalization it replaces.
    disabled = [] if gpu_providers else ["SkipLayerNormFusion"]
    return runtime.InferenceSession(
        model, options, providers=[*gpu_providers, CPU_PROVIDER], disabled_optimizers=disabled
    )

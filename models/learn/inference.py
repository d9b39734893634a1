"""onnxruntime sessions with one thread and telemetry disabled."""

import os
from functools import lru_cache
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read on import

import onnxruntime

onnxruntime.disable_telemetry_events()


@lru_cache(maxsize=3)  # a forest, its label model and its category model, which each stage of a run loads again
def create_session(model_bytes: bytes) -> Any:
    """Return a single-threaded CPU inference session for the ONNX model in `model_bytes`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # parallelism comes from the tasks
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model_bytes, options, providers=["CPUExecutionProvider"], enable_fallback=0)

"""ONNX Runtime, with inputs and output bound ahead, with and without its blocked layout."""

from functools import partial

import numpy as np
import onnx_graph
import onnxruntime as ort
from peer import Way, Ways
from trial import Trial

VERSION = ort.__version__


def _way(trial: Trial, model: bytes, level: ort.GraphOptimizationLevel) -> Way:
    options = ort.SessionOptions()
    options.intra_op_num_threads = trial.threads
    options.graph_optimization_level = level
    options.log_severity_level = 4
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    for name, a in trial.inputs.items():
        binding.bind_input(name, "cpu", 0, onnx_graph.element_type(a), a.shape, a.ctypes.data)
    y = np.empty(session.get_outputs()[0].shape, trial.y.dtype)
    binding.bind_output("y", "cpu", 0, onnx_graph.element_type(y), y.shape, y.ctypes.data)
    return Way(
        partial(session.run_with_iobinding, binding),
        lambda _: onnx_graph.as_poolserve_gives(trial, y),
    )


def ways(trial: Trial) -> Ways:
    levels = ort.GraphOptimizationLevel
    for model in onnx_graph.models(trial):
        for level in levels.ORT_ENABLE_ALL, levels.ORT_ENABLE_EXTENDED:
            yield partial(_way, trial, model, level)

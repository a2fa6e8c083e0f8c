"""OpenVINO's CPU plugin, tuned for latency, reading and writing shared tensors."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx_graph
import openvino as ov
from openvino import opset15 as ops
from peer import Way, Ways
from trial import Trial

VERSION = ov.__version__.split("-")[0]

_CORE = ov.Core()


def _native_model(trial: Trial) -> ov.Model:
    """For the two means that ONNX cannot express."""
    (step,) = trial.steps
    inputs = {name: ops.parameter(a.shape, a.dtype) for name, a in trial.inputs.items()}
    for name, parameter in inputs.items():
        parameter.output(0).set_names({name})
    if "segment" in step:
        starts = ops.slice(inputs[step["segment"]["offsets"]], [0], [-1], [1])
        rows = np.arange(len(trial.x))
        y = ops.embedding_bag_offsets(inputs["x"], rows, starts, reduction=step["fn"])
    else:
        y = ops.adaptive_avg_pool(inputs["x"], np.array(step["pool"]["output_size"]))
    return ov.Model([y], list(inputs.values()))


def _way(trial: Trial, make_model: Callable[[], ov.Model], precision: str) -> Way:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": trial.threads,
        "INFERENCE_PRECISION_HINT": precision,
        "ENABLE_CPU_PINNING": False,  # It would pin the thread that times the others too.
    }
    compiled = _CORE.compile_model(make_model(), "CPU", settings)
    request = compiled.create_infer_request()
    for port in compiled.inputs:
        array = trial.inputs[port.any_name].view(np.uint8)
        request.set_tensor(port, ov.Tensor(array, port.shape, port.element_type))

    def read(_: object) -> onnx_graph.Array:
        y = request.get_output_tensor().data.view(trial.y.dtype)
        return onnx_graph.as_poolserve_gives(trial, y)

    # The base class skips the Python wrapper's handling of inputs. The flags share the output.
    return Way(partial(type(request).__base__.infer, request, {}, True, False), read)


def ways(trial: Trial) -> Ways:
    makers = [partial(_CORE.read_model, model, b"") for model in onnx_graph.models(trial)]
    half = {"float16": "f16", "bfloat16": "bf16"}.get(trial.x.dtype.name, "f32")
    for make_model in makers or [partial(_native_model, trial)]:
        for precision in {"f32", half}:
            yield partial(_way, trial, make_model, precision)

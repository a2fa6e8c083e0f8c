"""oneDNN's pooling and reduction primitives, through its C API."""

import ctypes
import math
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from peer import Way, Ways, Window, reduce_axes
from trial import Trial

_LIBRARY = ctypes.CDLL(f"{sys.prefix}/lib/libdnnl.so.3")
_LIBRARY.dnnl_version.restype = ctypes.POINTER(ctypes.c_int * 3)
VERSION = ".".join(map(str, _LIBRARY.dnnl_version().contents))

# From dnnl_types.h and dnnl_common_types.h.
_DTYPES = {"float16": 1, "bfloat16": 2, "float32": 3, "int8": 5, "uint8": 6}
_POOLS = {"max": 0x1FF, "mean": 0x3FF}
_MEAN_WITH_PADDING = 0x2FF
_REDUCTIONS = {"max": 0x2FFF2, "min": 0x2FFF3, "sum": 0x2FFF4, "mean": 0x2FFF6, "l2": 0x2FFF8}
_CPU, _IN_ORDER, _INFERENCE, _SOURCE, _DESTINATION = 1, 1, 96, 1, 17


class _Argument(ctypes.Structure):
    _fields_ = (("role", ctypes.c_int), ("memory", ctypes.c_void_p))


def _create(function: str, *arguments: Any) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    if status := getattr(_LIBRARY, f"dnnl_{function}")(ctypes.byref(handle), *arguments):
        raise NotImplementedError(f"dnnl_{function} gave status {status}")
    return handle


_ENGINE = _create("engine_create", _CPU, ctypes.c_size_t(0))
_STREAM = _create("stream_create", _ENGINE, _IN_ORDER)


def _dims(values: Sequence[int]) -> Any:
    return (ctypes.c_int64 * 12)(*values)


def _describe(trial: Trial, shape: Sequence[int], channels_last: bool = False) -> ctypes.c_void_p:
    order = [0, len(shape) - 1, *range(1, len(shape) - 1)] if channels_last else range(len(shape))
    dims, strides = [shape[a] for a in order], [math.prod(shape[a + 1 :]) for a in order]
    dtype = _DTYPES[trial.x.dtype.name]
    return _create("memory_desc_create_with_strides", len(dims), _dims(dims), dtype, _dims(strides))


def _way(trial: Trial, kind: str, head: list[int], descriptions: list[Any], tail: list[Any]) -> Way:
    recipe = _create(f"{kind}_primitive_desc_create", _ENGINE, *head, *descriptions, *tail, None)
    y = np.empty(trial.y.nbytes + 64, np.uint8)
    y = y[-y.ctypes.data % 64 :][: trial.y.nbytes].view(trial.y.dtype)
    arguments = (_Argument * 2)()
    for i, (role, array) in enumerate([(_SOURCE, trial.x), (_DESTINATION, y)]):
        data = ctypes.c_void_p(array.ctypes.data)
        arguments[i] = _Argument(role, _create("memory_create", descriptions[i], _ENGINE, data))
    primitive = _create("primitive_create", recipe)
    return Way(
        partial(_LIBRARY.dnnl_primitive_execute, primitive, _STREAM, 2, arguments), lambda _: y
    )


def _pool(trial: Trial) -> Way:
    w = Window(trial)
    if w.bins:
        raise NotImplementedError
    algorithm = _MEAN_WITH_PADDING if w.count_include_pad else _POOLS[w.fn]
    tensors = [_describe(trial, w.shape(s), w.channels_last) for s in (w.sizes, w.result_sizes)]
    lists = w.strides, w.kernel, [d - 1 for d in w.dilations], w.pads[: w.rank], w.pads[w.rank :]
    return _way(trial, "pooling_forward", [_INFERENCE, algorithm], tensors, [*map(_dims, lists)])


def _global_pool(trial: Trial, axes: list[int]) -> Way:
    """Neighbouring axes, as one window of a channels-last or channels-first tensor."""
    shape = trial.x.shape
    outer, inner = math.prod(shape[: axes[0]]), math.prod(shape[axes[-1] + 1 :])
    size = math.prod(shape[a] for a in axes)
    shapes = [[outer, n, inner] if inner > 1 else [1, outer, n] for n in (size, 1)]
    tensors = [_describe(trial, s, channels_last=inner > 1) for s in shapes]
    lists = [_dims([value]) for value in (size, size, 0, 0, 0)]
    return _way(
        trial, "pooling_forward", [_INFERENCE, _POOLS[trial.steps[0]["fn"]]], tensors, lists
    )


def _reduction(trial: Trial, axes: list[int]) -> Way:
    result = [1 if a in axes else n for a, n in enumerate(trial.x.shape)]
    tensors = [_describe(trial, trial.x.shape), _describe(trial, result)]
    power_and_eps = [ctypes.c_float(2), ctypes.c_float(0)]
    return _way(trial, "reduction", [_REDUCTIONS[trial.steps[0]["fn"]]], tensors, power_and_eps)


def ways(trial: Trial) -> Ways:
    step = trial.steps[0]
    if len(trial.steps) > 1 or "mask" in step:
        return
    if "pool" in step:
        yield partial(_pool, trial)
    elif "reduce" in step:
        axes = reduce_axes(step, trial.x.ndim)
        yield partial(_reduction, trial, axes)
        if axes[-1] - axes[0] == len(axes) - 1:
            yield partial(_global_pool, trial, axes)

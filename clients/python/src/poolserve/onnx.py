"""Runs ONNX's pooling, reduce, arg and LpNormalization nodes. Needs the `onnx` package."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray

from poolserve import steps
from poolserve._client import Client
from poolserve._errors import invalid
from poolserve._tensors import TensorType

_POOLS = {"MaxPool": "max", "AveragePool": "mean", "LpPool": "lp"}
_REDUCTIONS = {
    "ReduceL1": "l1",
    "ReduceL2": "l2",
    "ReduceLogSum": "log_sum",
    "ReduceLogSumExp": "log_sum_exp",
    "ReduceMax": "max",
    "ReduceMean": "mean",
    "ReduceMin": "min",
    "ReduceProd": "prod",
    "ReduceSum": "sum",
    "ReduceSumSquare": "sum_squares",
}
_ARGS = {"ArgMax": "argmax", "ArgMin": "argmin"}

OPERATORS = frozenset(
    [*_POOLS, *(f"Global{name}" for name in _POOLS), *_REDUCTIONS, *_ARGS, "LpNormalization"]
)


def to_pipelines(
    node: onnx.NodeProto, x: TensorType, axes: ArrayLike | None = None
) -> dict[str, list[dict[str, Any]]]:
    """The steps for each of the node's outputs, by their names.

    `x` is the type of the first input, and `axes` the value of a Reduce node's second. MaxPool's
    indices come out flat over one plane; `run_node` renumbers them as ONNX does.
    """
    op, attributes, rank = node.op_type, _attributes(node), len(x.shape)
    if op not in OPERATORS or node.domain not in ("", "ai.onnx"):
        raise invalid(f"{op} is not one of the ONNX operators {', '.join(sorted(OPERATORS))}")
    keepdims = bool(attributes.get("keepdims", 1))
    if op in _POOLS:
        step = _pool(_POOLS[op], attributes)
    elif op in _REDUCTIONS:
        if axes is None and any(node.input[1:]):
            raise invalid(f'{op} takes its axes from the input "{node.input[1]}": pass them too')
        listed = attributes.get("axes", []) if axes is None else np.ravel(axes).tolist()
        step = _reduce(_REDUCTIONS[op], x, listed, keepdims, attributes)
    elif op in _ARGS:
        step = steps.reduce(_ARGS[op], attributes.get("axis", 0), keepdims=keepdims)
        step["last_index"] = bool(attributes.get("select_last_index"))
    elif op == "LpNormalization":
        # ONNX has no epsilon: only a norm of 0 is special, and gives 0.
        tiniest = math.ulp(0.0) if np.dtype(x.dtype) == np.float64 else 2.0**-149
        step = steps.normalize("lp", attributes.get("axis", -1), eps=tiniest)
    else:
        step = steps.reduce(_POOLS[op.removeprefix("Global")], range(2, rank), keepdims=True)
    if step["fn"] == "lp":
        p = attributes.get("p", 2)
        step |= {"fn": f"l{p:.0f}"} if p in (1, 2) else {"p": p}
    pipelines = {node.output[0]: [step]}
    if any(node.output[1:]):
        pipelines[node.output[1]] = [step | {"fn": "argmax"}]
    return pipelines


def run_node(
    client: Client,
    node: onnx.NodeProto,
    x: NDArray[Any],
    axes: ArrayLike | None = None,
    *,
    device: str = "auto",
) -> list[NDArray[Any]]:
    """The node's outputs for these inputs."""
    pipelines = to_pipelines(node, TensorType(x.dtype, x.shape), axes)
    y, *indices = client.call(pipelines, {"x": x}, device=device).outputs.values()
    column_major = bool(_attributes(node).get("storage_order"))
    return [y, *(_renumber(positions, x.shape, column_major) for positions in indices)]


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}


def _pool(fn: str, attributes: dict[str, Any]) -> dict[str, Any]:
    kernel = attributes["kernel_shape"]
    padding = attributes.get("auto_pad", b"").decode() or "NOTSET"
    # By ONNX's formulas, ceil_mode changes no length under auto_pad.
    ceil_mode = padding == "NOTSET" and bool(attributes.get("ceil_mode"))
    if padding == "NOTSET":
        pads = attributes.get("pads", [0] * 2 * len(kernel))
        padding = list(zip(pads[: len(kernel)], pads[len(kernel) :], strict=True))
    return steps.pool(
        fn,
        kernel,
        attributes.get("strides", 1),
        padding,
        attributes.get("dilations", 1),
        ceil_mode,
        bool(attributes.get("count_include_pad")),
    )


def _reduce(
    fn: str, x: TensorType, axes: list[int], keepdims: bool, attributes: dict[str, Any]
) -> dict[str, Any]:
    dtype = np.dtype(x.dtype)
    options = {}
    if dtype.kind == "b":
        fn = {"max": "any", "min": "all"}.get(fn, fn)
    elif dtype.kind in "iu" and fn not in ("max", "min"):
        options = {"dtype": dtype.name, "rounding": "toward_zero"}
    if not axes and attributes.get("noop_with_empty_axes") and len(x.shape) > 0:
        # Each element is a group of its own: ReduceSumSquare, for one, still squares it.
        longest = int(np.argmax(x.shape))
        return {"fn": fn, "pool": {"kernel": [1], "axes": [longest]}, **options}
    return steps.reduce(fn, axes or None, keepdims=keepdims, **options)


def _renumber(positions: NDArray[Any], shape: Sequence[int], column_major: bool) -> NDArray[Any]:
    """From positions within each plane to positions within the whole tensor."""
    plane = shape[2:]
    if column_major:
        positions = np.ravel_multi_index(np.unravel_index(positions, plane), plane, order="F")
    starts = np.arange(shape[0] * shape[1]) * math.prod(plane)
    renumbered: NDArray[Any] = positions + starts.reshape(*shape[:2], *[1] * len(plane))
    return renumbered

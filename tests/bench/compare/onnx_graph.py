"""A trial as ONNX models, for ONNX Runtime and OpenVINO."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from peer import Window, reduce_axes
from trial import Array, Json, Trial

_REDUCTIONS = {"max", "min", "sum", "mean", "prod", "l1", "l2", "log_sum", "log_sum_exp"}


def element_type(array: Array) -> int:
    return int(helper.np_dtype_to_tensor_dtype(array.dtype))


class _Graph:
    def __init__(self, trial: Trial, widen: bool, alternative: bool) -> None:
        """`widen` computes in float32, and `alternative` takes a step's second formula."""
        self.trial, self.widen, self.alternative = trial, widen, alternative
        self.dtype = np.dtype("float32") if widen else trial.x.dtype
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def add(self, op: str, *inputs: str, output: int = 0, **attributes: Any) -> str:
        names = [f"v{len(self.nodes)}_{i}" for i in range(output + 1)]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names[output]

    def cast(self, x: str, like: Array) -> str:
        return self.add("Cast", x, to=element_type(like))

    def pool(self, x: str) -> str:
        w = Window(self.trial)
        if w.bins or w.fn not in ("max", "argmax", "mean"):
            raise NotImplementedError
        if w.channels_last:
            x = self.add("Transpose", x, perm=[0, w.rank + 1, *range(1, w.rank + 1)])
        fields: Json = {"kernel_shape": w.kernel, "strides": w.strides, "pads": w.pads}
        fields |= {"dilations": w.dilations, "ceil_mode": w.ceil_mode}
        if w.fn != "mean":
            y = self.add("MaxPool", x, output=int(w.fn == "argmax"), **fields)
        elif self.dtype.itemsize > 1:
            y = self.add("AveragePool", x, count_include_pad=w.count_include_pad, **fields)
        else:  # Both runtimes fuse this into their 8-bit kernel.
            scale = self.constant(1, np.float32), self.constant(0, self.dtype)
            del fields["dilations"]
            y = self.add("AveragePool", self.add("DequantizeLinear", x, *scale), **fields)
            y = self.add("QuantizeLinear", y, *scale)
        if w.channels_last:
            y = self.add("Transpose", y, perm=[0, *range(2, w.rank + 2), 1])
        return y

    def masked_mean(self, x: str, name: str, axes: list[int]) -> str:
        if axes != [1] or self.trial.x.ndim != 3:
            raise NotImplementedError
        mask, along = self.cast(name, np.empty(0, self.dtype)), self.constant(axes)
        if self.alternative:
            total = self.add("MatMul", self.add("Unsqueeze", mask, along), x)
        else:
            terms = self.add("Mul", x, self.add("Unsqueeze", mask, self.constant([2])))
            total = self.add("ReduceSum", terms, along)
        return self.add(
            "Div", self.add("Squeeze", total, along), self.add("ReduceSum", mask, along)
        )

    def reduce(self, x: str, step: Json) -> str:
        fn, axes = step["fn"], reduce_axes(step, self.trial.x.ndim)

        def mean(x: str) -> str:
            if self.alternative and axes == list(range(2, self.trial.x.ndim)):
                return self.add("GlobalAveragePool", x)
            return self.add("ReduceMean", x, self.constant(axes))

        if fn == "mean":
            return self.masked_mean(x, step["mask"], axes) if "mask" in step else mean(x)
        if fn in _REDUCTIONS:
            return self.add("Reduce" + fn.title().replace("_", ""), x, self.constant(axes))
        if fn == "argmax" and len(axes) == 1:
            return self.add("ArgMax", x, axis=axes[0])
        if fn == "var":
            deviation = self.add("Sub", x, mean(x))
            return mean(self.add("Mul", deviation, deviation))
        if fn == "power_mean":
            x = self.add("Clip", x, self.constant(1e-6, self.dtype))
            x = mean(self.add("Pow", x, self.constant(step["p"], self.dtype)))
            return self.add("Pow", x, self.constant(1 / step["p"], self.dtype))
        raise NotImplementedError

    def model(self) -> bytes:
        trial = self.trial
        y = self.add("Cast", "x", to=TensorProto.FLOAT) if self.widen else "x"
        for step in trial.steps:
            if "pool" in step:
                y = self.pool(y)
            elif "reduce" in step:
                y = self.reduce(y, step)
            elif "normalize" in step and step["fn"] == "l2":
                y = self.add("LpNormalization", y, axis=step["normalize"].get("axis", -1))
            else:
                raise NotImplementedError
        if self.widen:
            self.cast(y, trial.y)
        self.nodes[-1].output[-1] = "y"
        declare = helper.make_tensor_value_info
        inputs = [declare(name, element_type(a), a.shape) for name, a in trial.inputs.items()]
        outputs = [declare("y", element_type(trial.y), None)]
        graph = helper.make_graph(self.nodes, "trial", inputs, outputs, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
        return bytes(model.SerializeToString())


def models(trial: Trial) -> Iterator[bytes]:
    found = set()
    for widen in {False, trial.x.dtype != np.float32}:
        for alternative in False, True:
            try:
                found.add(_Graph(trial, widen, alternative).model())
            except NotImplementedError:
                return
    yield from sorted(found)


def as_poolserve_gives(trial: Trial, y: Array) -> Array:
    """MaxPool's indices count over the whole tensor, and poolserve's over the pooled axes."""
    if "pool" in trial.steps[0] and trial.steps[0]["fn"] == "argmax":
        return np.asarray(y % np.prod(Window(trial).sizes))
    return y

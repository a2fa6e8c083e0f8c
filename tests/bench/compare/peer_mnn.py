"""MNN's float32 operators, as a module with fixed shapes, from and to the workload's layout."""

import tempfile
from functools import cache, partial
from typing import Any

import MNN
import numpy as np
from MNN import expr
from peer import Way, Ways, Window, reduce_axes
from trial import Trial

VERSION = MNN.version()


@cache
def _runtime(threads: int) -> Any:
    return MNN.nn.create_runtime_manager(({"backend": "CPU", "numThread": threads},))


def _pool(w: Window, x: Any, layout: Any) -> Any:
    if w.rank != 2 or w.bins or max(w.dilations) > 1:
        raise NotImplementedError
    pool = {"max": expr.max_pool, "mean": expr.avg_pool}[w.fn]
    y = pool(
        expr.convert(x, expr.NC4HW4), w.kernel[::-1], w.strides[::-1], expr.CAFFE, w.pads[1::-1]
    )
    return expr.convert(y, layout)


def _way(trial: Trial) -> Way:
    (step,) = trial.steps
    channels_last = "pool" in step and Window(trial).channels_last
    layout = expr.NHWC if channels_last else expr.NCHW
    expr.lazy_eval(True)
    x = expr.placeholder(list(trial.x.shape), layout, expr.float)
    if "pool" in step:
        y = _pool(Window(trial), x, layout)
    elif step["fn"] == "argmax":
        y = expr.argmax(x, *reduce_axes(step, trial.x.ndim))
    else:
        y = getattr(expr, f"reduce_{step['fn']}")(x, reduce_axes(step, trial.x.ndim))
    x.name, y.name = "x", "y"
    with tempfile.NamedTemporaryFile(suffix=".mnn") as file:
        expr.save([y], file.name)
        module = MNN.nn.load_module_from_file(
            file.name, ["x"], ["y"], shape_mutable=False, runtime_manager=_runtime(trial.threads)
        )
    data = expr.const(trial.x, list(trial.x.shape), layout, expr.float)
    # Its padded pools round the output length up, which can add a last row and column.
    wanted = tuple(map(slice, trial.y.shape)) if "pool" in step else ()
    return Way(partial(module.forward, [data]), lambda ys: np.array(ys[0].read())[wanted])


def ways(trial: Trial) -> Ways:
    if trial.x.dtype == np.float32 and len(trial.inputs) == 1:
        yield partial(_way, trial)

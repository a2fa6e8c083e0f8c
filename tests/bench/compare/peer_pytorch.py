"""PyTorch, eager, with each formula that a practised user might write."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from peer import Way, Ways, Window, reduce_axes
from torch import Tensor
from torch.nn import functional

if TYPE_CHECKING:  # The GPU bundle has this file, but not that one.
    from trial import Array, Json, Trial

VERSION = torch.__version__

warnings.filterwarnings("ignore", "torch.quantize_per_tensor")

Formula = Callable[[Tensor], Tensor]
Formulas = Iterator[Formula]


def _tensor(array: Array) -> Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


def _array(tensor: Tensor) -> Array:
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view("bfloat16")
    return (tensor.int_repr() if tensor.is_quantized else tensor).numpy()


def _channels_first_pools(w: Window) -> Formulas:
    def named(kind: str) -> Any:
        return getattr(functional, f"{kind}_pool{w.rank}d")

    window = w.kernel, w.strides, w.pads[: w.rank]
    if w.bins:
        if w.fn in ("max", "mean"):
            yield partial(named(f"adaptive_{w.fn.replace('mean', 'avg')}"), output_size=w.bins)
        elif w.fn == "argmax":
            yield lambda x: named("adaptive_max")(x, w.bins, True)[1]
    elif w.pads[: w.rank] != w.pads[w.rank :]:
        return
    elif w.fn == "max":
        pool = named("max")
        yield lambda x: pool(x, *window, w.dilations, w.ceil_mode)
    elif w.fn == "argmax":
        yield lambda x: named("max")(x, *window, w.dilations, w.ceil_mode, True)[1]
    elif max(w.dilations) > 1:
        return
    elif w.fn in ("mean", "sum"):
        pool, divisor = named("avg"), [1] if w.fn == "sum" else []
        yield lambda x: pool(x, *window, w.ceil_mode, w.count_include_pad, *divisor)
    elif w.fn == "l2" and not any(w.pads) and not w.ceil_mode:
        yield lambda x: named("lp")(x, 2, w.kernel, w.strides)


def _pools(trial: Trial, x: Tensor) -> Iterator[Callable[[], Tensor]]:
    w = Window(trial)
    x = x.view(w.shape(w.sizes))
    views = [x.movedim(-1, 1) if w.channels_last else x]
    if x.dtype in (torch.int8, torch.uint8) and w.fn in ("max", "mean"):
        views.append(torch._make_per_tensor_quantized_tensor(x, 1.0, 0))
        views[1] = views[1].movedim(-1, 1) if w.channels_last else views[1]

    def in_the_same_layout(pool: Formula, view: Tensor) -> Tensor:
        return (pool(view).movedim(1, -1) if w.channels_last else pool(view)).contiguous()

    for view in views:
        for pool in _channels_first_pools(w):
            yield partial(in_the_same_layout, pool, view)


def _masked_reductions(step: Json, axes: list[int], mask: Tensor, x: Tensor) -> Formulas:
    lined_up = mask.view(mask.shape + (1,) * (x.ndim - mask.ndim))
    if step["fn"] != "mean" or not x.is_floating_point():
        return
    yield lambda x: (x * lined_up).sum(axes) / lined_up.sum(axes)
    if x.ndim == 3 and axes == [1]:
        yield lambda x: torch.bmm(mask[:, None].to(x.dtype), x)[:, 0] / lined_up.sum(1)


def _reductions(step: Json, axes: list[int]) -> Formulas:
    fn, p = step["fn"], step.get("p", {"l1": 1, "l2": 2}.get(step["fn"]))
    direct = {"max": "amax", "min": "amin", "log_sum_exp": "logsumexp"}
    if fn in ("sum", "mean", "any", "all", *direct):
        name = "nan" + fn if step.get("skip_nan") else direct.get(fn, fn)
        yield partial(getattr(torch, name), dim=axes)
    elif fn in ("var", "std"):
        yield partial(getattr(torch, fn), dim=axes, correction=step.get("correction", 0))
    elif fn in ("l1", "l2", "lp"):
        yield partial(torch.linalg.vector_norm, ord=p, dim=axes)
    elif fn == "sum_squares":
        yield lambda x: (x if x.is_floating_point() else x.long()).square().sum(axes)
    elif fn == "log_sum":
        yield lambda x: x.sum(axes).log()
    elif fn == "power_mean":
        yield lambda x: x.clamp(min=1e-6).pow_(p).mean(axes).pow(1 / p)
    elif fn in ("argmax", "argmin", "prod") and axes[-1] - axes[0] == len(axes) - 1:
        names = [fn] if fn == "prod" else [fn, fn[3:]]
        for name in names:
            yield partial(_along_one_axis, getattr(torch, name), axes)


def _along_one_axis(reduce: Callable[..., Any], axes: list[int], x: Tensor) -> Any:
    result = reduce(x.flatten(axes[0], axes[-1]), axes[0])
    return result if isinstance(result, Tensor) else result.indices


def _segments(step: Json, offsets: Tensor, x: Tensor) -> Formulas:
    fn = step["fn"]
    if fn in ("sum", "mean", "max", "min", "prod"):
        yield partial(torch.segment_reduce, reduce=fn, offsets=offsets, unsafe=True)
    if fn in ("sum", "mean", "max"):
        rows = torch.arange(len(x), device=x.device)
        yield lambda x: functional.embedding_bag(
            rows, x, offsets, mode=fn, include_last_offset=True
        )


def _formulas(step: Json, inputs: dict[str, Tensor]) -> Formulas:
    x = inputs["x"]
    if "normalize" in step:
        p = step.get("p", {"l1": 1, "l2": 2}.get(step["fn"]))
        yield partial(functional.normalize, p=p, dim=step["normalize"].get("axis", -1))
    elif "segment" in step:
        yield from _segments(step, inputs[step["segment"]["offsets"]], x)
    elif "mask" in step:
        yield from _masked_reductions(step, reduce_axes(step, x.ndim), inputs[step["mask"]], x)
    else:
        yield from _reductions(step, reduce_axes(step, x.ndim))


def runs(trial: Trial, inputs: dict[str, Tensor]) -> list[Callable[[], Tensor]]:
    """Reads only the steps and the shapes of `trial`, so the inputs may be on any device."""
    first, *rest = trial.steps
    if "pool" in first:
        found = list(_pools(trial, inputs["x"]))
    else:
        found = [partial(formula, inputs["x"]) for formula in _formulas(first, inputs)]
    for step in rest:
        found = [partial(_then, run, next(_formulas(step, inputs))) for run in found]
    return found


def ways(trial: Trial) -> Ways:
    torch.set_num_threads(trial.threads)
    torch.set_grad_enabled(False)
    for run in runs(trial, {name: _tensor(array) for name, array in trial.inputs.items()}):
        yield partial(Way, run, _array)


def _then(run: Callable[[], Tensor], formula: Formula) -> Tensor:
    return formula(run())

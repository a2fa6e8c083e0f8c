"""Builders for steps. Each gives a plain dict; `options` are step options, such as mask="name"."""

import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

from poolserve._errors import invalid

Ints: TypeAlias = int | Sequence[int]
# For both ends of all axes or of each, (begin, end) for each, "valid", or one of the "same" modes.
Padding: TypeAlias = int | Sequence[int] | Sequence[tuple[int, int]] | str

# Counted from the end, so that the batch axis may be left out or be several.
_SPATIAL_AXES = {
    name: axes
    for names, axes in (
        ("NCL NCW", [-1]),
        ("NLC NWC", [-2]),
        ("NCHW CHW HW", [-2, -1]),
        ("NHWC HWC NCHW4 NCHW32 NCHW44 NCHW88 NCHWC4", [-3, -2]),
        ("CHWN4", [-4, -3]),
        ("NHWCD4", [-4, -2]),
        ("NCDHW", [-3, -2, -1]),
        ("NDHWC", [-4, -3, -2]),
    )
    for name in names.split()
}


def spatial_axes(layout: str) -> list[int]:
    """The axes that a layout such as "NHWC" pools over."""
    if layout.upper() not in _SPATIAL_AXES:
        raise invalid(f'layout "{layout}" is not one of {", ".join(_SPATIAL_AXES)}')
    return list(_SPATIAL_AXES[layout.upper()])


def _is_one(value: object) -> bool:
    return isinstance(value, numbers.Number)


def _pooled_axes(lengths: Any, layout: str | None) -> list[int]:
    if layout is None and not _is_one(lengths):
        return list(range(-len(lengths), 0))
    return spatial_axes(layout or "NCHW")


def _each(value: Any, axes: list[int]) -> list[Any]:
    return [value] * len(axes) if _is_one(value) else list(value)


def pool(
    fn: str,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    *,
    layout: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Sliding windows.

    Without a layout, it pools as many of the last axes as `kernel_size` has entries, or the last
    two if that is one number.
    """
    axes = _pooled_axes(kernel_size, layout)
    window: dict[str, Any] = {"kernel": _each(kernel_size, axes), "axes": axes}
    if stride is not None:
        window["strides"] = _each(stride, axes)
    window["dilations"] = _each(dilation, axes)
    if not isinstance(padding, str):
        pairs = [(pad, pad) if _is_one(pad) else pad for pad in _each(padding, axes)]
        if len(pairs) != len(axes):
            raise invalid(f"padding is {padding}; give one entry for each of {len(axes)} axes")
        pads = [begin for begin, _ in pairs] + [end for _, end in pairs]
        if any(pads):
            window["pads"] = pads
    elif (mode := padding.lower()) != "valid":
        window["auto_pad"] = "same_upper" if mode == "same" else mode
    if ceil_mode:
        window["ceil_mode"] = True
    if count_include_pad and ("pads" in window or "auto_pad" in window):
        window["count_include_pad"] = True
    return {"fn": fn, "pool": window, **options}


def adaptive_pool(
    fn: str, output_size: Ints, *, layout: str | None = None, **options: Any
) -> dict[str, Any]:
    """Bins that give an output of this size, on the axes that `pool` would take."""
    axes = _pooled_axes(output_size, layout)
    return {"fn": fn, "pool": {"output_size": _each(output_size, axes), "axes": axes}, **options}


def reduce(
    fn: str, axis: Ints | None = None, *, keepdims: bool = False, **options: Any
) -> dict[str, Any]:
    """Whole axes; all of them by default."""
    axes = [] if axis is None else _each(axis, [0])
    if axis is not None and not axes:
        raise invalid("axis is empty; give at least one, or None for all")
    return {"fn": fn, "reduce": {"axes": axes, "keepdims": keepdims}, **options}


def global_pool(
    fn: str = "mean", *, layout: str = "NCHW", keepdims: bool = True, **options: Any
) -> dict[str, Any]:
    """All of a layout's spatial axes."""
    return reduce(fn, spatial_axes(layout), keepdims=keepdims, **options)


def segment(
    fn: str,
    *,
    offsets: str | None = None,
    spans: str | None = None,
    indices: str | None = None,
    axis: int = 0,
    **options: Any,
) -> dict[str, Any]:
    """Ranges along one axis. The strings name inputs."""
    names = {"offsets": offsets, "spans": spans, "indices": indices}
    given = {key: name for key, name in names.items() if name is not None}
    return {"fn": fn, "segment": {"axis": axis, **given}, **options}


def normalize(
    fn: str = "l2", axis: int = -1, *, keep_first: int | None = None, **options: Any
) -> dict[str, Any]:
    """Keeps the first values of an axis, and divides them by their norm."""
    kept = {} if keep_first is None else {"keep_first": keep_first}
    return {"fn": fn, "normalize": {"axis": axis, **kept}, **options}

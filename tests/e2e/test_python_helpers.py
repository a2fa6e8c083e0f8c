"""The NumPy-like helpers, and the kinds of tensor that the Python client takes."""

import asyncio
import ctypes
import inspect

import grpc
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import poolserve
from poolserve import _dlpack, steps
from poolserve._tensors import DTYPE_NAMES

SAME = steps.pool("first", [1])


def windows(x, kernel, stride, pads, value):
    padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=value)
    return sliding_window_view(padded, kernel, (2, 3))[:, :, ::stride, ::stride]


@pytest.fixture
def x(rng):
    return rng.standard_normal((2, 4, 6, 8), np.float32)


@pytest.mark.parametrize(
    ("padding", "pads"),
    [
        (1, [(1, 1), (1, 1)]),
        ((0, 1), [(0, 0), (1, 1)]),
        ([(2, 0), (0, 1)], [(2, 0), (0, 1)]),
        ("same", [(0, 1), (0, 1)]),
        ("SAME_LOWER", [(1, 0), (1, 0)]),
        ("valid", [(0, 0), (0, 0)]),
    ],
)
def test_padding(client, x, padding, pads):
    holed = windows(x, (3, 3), 2, pads, np.nan)
    assert_array_equal(client.max_pool(x, 3, 2, padding), np.nanmax(holed, (4, 5)))
    assert_allclose(client.avg_pool(x, 3, 2, padding), np.nansum(holed, (4, 5)) / 9, atol=1e-6)
    exclusive = client.avg_pool(x, 3, 2, padding, count_include_pad=False)
    assert_allclose(exclusive, np.nanmean(holed, (4, 5)), atol=1e-6)


@pytest.mark.parametrize(
    ("layout", "arrange"),
    [
        ("NHWC", lambda a: a.transpose(0, 2, 3, 1)),
        ("hwc", lambda a: a[0].transpose(1, 2, 0)),
        ("NCHW4", lambda a: a[:, None].transpose(0, 1, 3, 4, 2)),
        ("CHWN4", lambda a: a[None].transpose(0, 3, 4, 1, 2)),
        ("NHWCD4", lambda a: a[:, None].transpose(0, 3, 1, 4, 2)),
    ],
)
def test_layouts(client, x, layout, arrange):
    blocks = x.reshape(2, 4, 3, 2, 2, 4)
    assert_array_equal(
        client.max_pool(arrange(x), (2, 4), layout=layout), arrange(blocks.max((3, 5)))
    )
    bins = client.adaptive_avg_pool(arrange(x), (3, 2), layout=layout)
    assert_allclose(bins, arrange(blocks.mean((3, 5))), atol=1e-6)
    top = client.global_pool(arrange(x), "max", layout=layout)
    assert_array_equal(top, arrange(x.max((2, 3), keepdims=True)))


@pytest.mark.parametrize("shape", [(2, 4, 48), (2, 4, 6, 8), (2, 4, 2, 3, 8)])
def test_global_pool_keeps_batch_and_channels_at_any_rank(client, x, shape):
    want = x.max((2, 3)).reshape(2, 4, *[1] * len(shape[2:]))
    for source in (x.reshape(shape), client.put(x.reshape(shape), lifetime=600)):
        assert_array_equal(client.global_pool(source, "max"), want, strict=True)


def test_an_input_that_no_step_names_gives_a_warning(client):
    with pytest.warns(UserWarning, match='"forgotten"'):
        assert client.run(steps.reduce("max"), [1, 2], forgotten=[1, 0]) == 2


def test_options_may_be_numpy_values(client, x):
    got = client.reduce(
        x, "max", np.array([2, 3]), mask=x > 2, fill=np.float32("nan"), dtype=np.float64
    )
    want = np.where((x > 2).any((2, 3)), x.max((2, 3)), np.nan).astype(np.float64)
    assert_array_equal(got, want, strict=True)


def test_a_changed_step_is_not_served_from_the_cache(client, x):
    step = steps.reduce("max")
    assert client.run(step, x) == x.max()
    step["fn"] = "min"
    assert client.run(step, x) == x.min()


@pytest.mark.parametrize("dtype", DTYPE_NAMES, ids=str)
@pytest.mark.parametrize("length", [3, 70_000])
def test_every_dtype_comes_back_writable_and_aligned(client, rng, dtype, length):
    x = rng.integers(0, 100, (2, length)).astype(dtype)
    y = client.run(SAME, x)
    assert_array_equal(y, x, strict=True)
    assert y.flags.writeable
    assert y.flags.aligned


class OnlyDLPack:
    def __init__(self, array, type_code=None):
        self.array, self.type_code = array, type_code

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **_):
        capsule = self.array.__dlpack__()
        if self.type_code:
            address = _dlpack._capsule_pointer(capsule, b"dltensor")
            ctypes.c_uint8.from_address(address + 20).value = self.type_code
        return capsule


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda a: a.astype(">f4"),
        lambda a: np.repeat(a, 2, -1)[..., ::2],
        lambda a: a[::-1].copy()[::-1],
        np.ndarray.tolist,
        memoryview,
        OnlyDLPack,
    ],
)
def test_any_view_of_the_values(client, x, disguise):
    assert_array_equal(client.run(SAME, disguise(x)), x)
    assert_array_equal(client.run(SAME, client.put(disguise(x), lifetime=600)), x)


def test_bfloat16_through_dlpack(client, x):
    halves = x.astype("bfloat16").transpose()
    exported = OnlyDLPack(halves.view(np.uint16), type_code=4)
    assert_array_equal(client.run(SAME, exported), halves, strict=True)


def test_scalars_and_empty_tensors(client):
    assert_array_equal(client.reduce(np.float32(3), "sum"), np.array(3, np.float32), strict=True)
    assert client.reduce(np.ones((0, 3)), "sum", 1).shape == (0,)


def test_quantized(client):
    x = poolserve.Quantized(np.array([-3, 4, 10, 20], np.int8), 0.25, zero_point=4)
    mean = client.run(steps.pool("mean", [2]), x)
    assert (mean.codes.tolist(), mean.scale, mean.zero_point) == ([0, 15], 0.25, 4)
    assert client.reduce(x, "sum") == x.dequantize().sum() == 3.75


def test_out(client, x):
    out = np.zeros((4, 2), np.float32).T
    assert client.reduce(x, "max", (2, 3), out=out) is out
    assert_array_equal(out, x.max((2, 3)))
    with pytest.raises(poolserve.Error, match=r"float32\[2, 4\], but the result is float32\[2\]"):
        client.reduce(x, "max", (1, 2, 3), out=out)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda c: c.reduce(np.ones(3, np.uint32), "max"), "dtype uint32"),
        (lambda c: c.reduce(np.ma.masked_equal([1, 2], 2), "max"), "masked array"),
        (lambda c: c.reduce([[1], [2, 3]], "max"), "cannot be viewed"),
        (lambda c: c.reduce([1], "median"), "step 0: fn is 'median'.* one of max, min"),
        (lambda c: c.run(steps.reduce("max", mask=np.ones(1)), [1]), "mask must name an input"),
        (lambda c: c.run(iter([{}]), [1]), "must be a dict"),
        (lambda c: c.call({"y": SAME}, np.ones(1)), "inputs a dict"),
        (lambda c: c.global_pool([[1]]), "give its layout"),
        (lambda c: c.max_pool([[1]], 3, padding=(1, 1, 1, 1)), "each of 2 axes"),
        (lambda c: c.reduce([1], "max", ()), "axis is empty"),
        (lambda c: c.reduce([1], "max", skipnan=True), "skipnan.*skip_nan"),
        (lambda c: c.max_pool([1], 1, layout="WHAT"), "NHWC"),
        (lambda c: c.run(["max"], [1]), "must be a dict"),
        (lambda c: c.call([SAME], {"x": [1]}), "pipelines must be"),
        (lambda c: c.call({"y": SAME}, {"x": [1]}, out={"z": np.ones(1)}), "'z'"),
        (lambda c: c.put([1], lifetime=0), "lifetime"),
    ],
)
def test_mistakes_are_named(client, call, cause):
    with pytest.raises(poolserve.Error, match=cause) as failure:
        call(client)
    assert failure.value.code == grpc.StatusCode.INVALID_ARGUMENT


def test_the_two_clients_have_the_same_methods():
    def methods(client):
        return {
            name: [(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()]
            for name, f in inspect.getmembers(client, inspect.isfunction)
            if not name.startswith("_")
        }

    assert methods(poolserve.AsyncClient) == methods(poolserve.Client)


def test_helpers_under_asyncio(server, x):
    async def main():
        async with poolserve.AsyncClient(server.address) as client:
            return await asyncio.gather(*(client.reduce(row, "max") for row in x))

    assert_array_equal(asyncio.run(main()), x.max((1, 2, 3)))

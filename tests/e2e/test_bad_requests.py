"""A wrong request gets INVALID_ARGUMENT with its cause, and the server carries on."""

import grpc
import numpy as np
import pytest

import poolserve
from poolserve.v1 import service_pb2, step_pb2, tensor_pb2

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
POOL = {"kernel": [2, 2]}


def assert_still_serving(client):
    assert client.reduce(X, "max") == 23


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ({"pool": POOL}, "fn"),
        ({"fn": "max"}, "pool"),
        ({"fn": "max", "pool": {}}, "kernel"),
        ({"fn": "max", "pool": {"kernel": [0, 2]}}, "kernel"),
        ({"fn": "max", "pool": {"kernel": [2, 2, 2, 2]}}, "ax[ie]s"),
        ({"fn": "max", "pool": {"kernel": [4, 4]}}, "kernel|window"),
        ({"fn": "max", "pool": POOL | {"strides": [1]}}, "strides"),
        ({"fn": "max", "pool": POOL | {"strides": [1, -1]}}, "strides"),
        ({"fn": "max", "pool": POOL | {"dilations": [0, 1]}}, "dilations"),
        ({"fn": "max", "pool": POOL | {"pads": [1, 1]}}, "pads"),
        ({"fn": "max", "pool": POOL | {"pads": [0, 0, 0, 2]}}, "pad"),
        ({"fn": "max", "pool": POOL | {"pads": [1] * 4, "auto_pad": "same_upper"}}, "auto_pad"),
        ({"fn": "max", "pool": POOL | {"output_size": [1, 1]}}, "output_size"),
        ({"fn": "max", "pool": POOL | {"count_include_pad": True}}, "count_include_pad"),
        ({"fn": "max", "pool": POOL | {"axes": [2, -1]}}, "ax[ie]s"),
        ({"fn": "max", "reduce": {"axes": [3]}}, "ax[ie]s"),
        ({"fn": "max", "reduce": {}, "p": 2}, r"\bp\b"),
        ({"fn": "lp", "reduce": {}}, r"\bp\b"),
        ({"fn": "lp", "reduce": {}, "p": float("nan")}, r"\bp\b"),
        ({"fn": "max", "reduce": {}, "mask": "absent"}, "absent"),
        ({"fn": "max", "reduce": {}, "mask": "five"}, "mask"),
        ({"fn": "sum", "reduce": {}, "weights": "five"}, "weights"),
        ({"fn": "sum", "reduce": {}, "rounding": "toward_zero"}, "rounding"),
        ({"fn": "sum", "reduce": {}, "last_index": True}, "last_index"),
        ({"fn": "argmax", "reduce": {}, "dtype": "int32"}, "dtype"),
        ({"fn": "sum", "segment": {}}, "offsets"),
        ({"fn": "sum", "segment": {"offsets": "five"}}, "offsets"),
        ({"fn": "sum", "segment": {"spans": "five"}}, "spans"),
        ({"fn": "max", "normalize": {}}, "normalize"),
        ({"fn": "l2", "normalize": {"keep_first": 5}}, "keep_first"),
    ],
    ids=str,
)
def test_a_wrong_step(client, step, cause):
    inputs = {"five": np.arange(5)} if "five" in str(step) else {}
    with pytest.raises(poolserve.Error, match=f"step 0.*({cause})") as failure:
        client.run([step], X, **inputs)
    assert failure.value.code == grpc.StatusCode.INVALID_ARGUMENT
    assert_still_serving(client)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"data": bytes(15)}, "15"),
        ({"data": bytes(17)}, "17"),
        ({"data": None}, "data"),
        ({"shape": [-4]}, "-4"),
        ({"shape": [1] * 8 + [4]}, "8"),
        ({"dtype": 0}, "dtype"),
        ({"dtype": 99}, "dtype"),
        ({"name": "z"}, '"x"'),
        ({"quantization": {"scale": 1}}, "int8"),
    ],
    ids=str,
)
def test_a_wrong_tensor(server, client, fields, cause):
    right = {"name": "x", "dtype": "FLOAT32", "shape": [4], "data": bytes(16)}
    request = service_pb2.RunRequest(
        inputs=[tensor_pb2.Tensor(**right | fields)],
        pipelines=[step_pb2.Pipeline(name="y", steps=[{"fn": "MAX", "reduce": {"axes": [0]}}])],
    )
    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError) as failure:
        channel.unary_unary("/poolserve.v1.PoolService/Run")(request.SerializeToString())
    assert failure.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert cause in failure.value.details()
    assert_still_serving(client)

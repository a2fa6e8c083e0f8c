"""The native API through plain grpcio, for what the Python client would not send."""

import contextlib

import grpc
import numpy as np
import pytest
from google.protobuf.json_format import ParseDict

from poolserve.v1 import service_pb2 as api

SUM = {"fn": "SUM", "reduce": {}}
# Tens of milliseconds for each of its pipelines, on a SLOW_INPUT.
SLOW = [{"fn": "LOG_SUM_EXP", "pool": {"kernel": [9, 9], "strides": [1, 1]}}, SUM]
SLOW_INPUT = np.zeros((700, 700), np.float32)


def tensor(array, name="x", **source):
    source = source or {"data": array.tobytes()}
    return {"name": name, "dtype": array.dtype.name.upper(), "shape": array.shape, **source}


def request(*inputs, steps=(SUM,), copies=1, **fields):
    """Inputs are arrays, or what `tensor` gives. The pipelines are called y0, y1 and so on."""
    pipelines = [{"name": f"y{i}", "steps": list(steps)} for i in range(copies)]
    inputs = [tensor(one) if isinstance(one, np.ndarray) else one for one in inputs]
    return ParseDict({"pipelines": pipelines}, api.RunRequest(inputs=inputs, **fields))


def value(response):
    return np.frombuffer(response.outputs[0].data, np.float32).tolist()


@contextlib.contextmanager
def fails(code, text=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert (caught.value.code().name, text in caught.value.details()) == (code, True), caught.value


class Stub:
    """What protoc would generate."""

    def __init__(self, address, credentials=None):
        options = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]
        if credentials:
            self.channel = grpc.secure_channel(address, credentials, options)
        else:
            self.channel = grpc.insecure_channel(address, options)
        for method in api.DESCRIPTOR.services_by_name["PoolService"].methods:
            streams = (method.client_streaming, method.server_streaming)
            kind = "_".join("stream" if stream else "unary" for stream in streams)
            call = getattr(self.channel, kind)(
                f"/poolserve.v1.PoolService/{method.name}",
                lambda message: (
                    message if isinstance(message, bytes) else message.SerializeToString()
                ),
                getattr(api, method.output_type.name).FromString,
            )
            setattr(self, method.name, call)

    def put(self, array, **fields):
        description = {"dtype": array.dtype.name.upper(), "shape": array.shape}
        first = api.PutTensorRequest(tensor=description, data=array.tobytes(), **fields)
        return {"name": "x", "handle": self.PutTensor(iter([first])).handle}

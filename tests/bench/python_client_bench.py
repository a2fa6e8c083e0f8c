"""Times the Python client beside a hand-written grpcio stub.

./dev python tests/bench/python_client_bench.py
"""

import os
import statistics
import sys
import time
from pathlib import Path

import grpc
import numpy as np

from poolserve.v1 import service_pb2, step_pb2, tensor_pb2

sys.path.append(str(Path(__file__).parents[1] / "e2e"))
from harness import Server

SIZES = [4 << 10, 32 << 10, 400 << 10, 3 << 20, 12 << 20, 25 << 20, 100 << 20]
STEPS = [{"fn": "max", "pool": {"kernel": [2, 2]}}]
SECONDS_FOR_EACH_SIZE = 3
SECONDS_FOR_EACH_TURN = 0.02


def hand_written(channel):
    """What a careful user of generated code would write, with its pipeline built once."""
    run = channel.unary_unary(
        "/poolserve.v1.PoolService/Run",
        service_pb2.RunRequest.SerializeToString,
        service_pb2.RunResponse.FromString,
        _registered_method=True,
    )
    pipelines = [step_pb2.Pipeline(name="y", steps=[{"fn": "MAX", "pool": {"kernel": [2, 2]}}])]

    def call(x):
        request = service_pb2.RunRequest(pipelines=pipelines)
        request.inputs.add(name="x", dtype=tensor_pb2.FLOAT32, shape=x.shape, data=x.tobytes())
        y = run(request).outputs[0]
        return np.frombuffer(y.data, np.float32).reshape(y.shape)

    return call


def median_seconds(calls, x):
    """The calls take turns, so that the machine's noise falls on all alike."""
    times = [[] for _ in calls]
    end = time.monotonic() + SECONDS_FOR_EACH_SIZE
    while time.monotonic() < end or len(times[0]) < 6:
        for call, samples in zip(calls, times, strict=True):
            turn_end = time.perf_counter() + SECONDS_FOR_EACH_TURN
            while (start := time.perf_counter()) < turn_end:
                call(x)
                samples.append(time.perf_counter() - start)
    return [statistics.median(samples) for samples in times]


def main():
    server_core, *_, client_core = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {client_core})
    with (
        Server("--threads", 1, prefix=["taskset", "-c", str(server_core)]) as server,
        server.client() as client,
        grpc.insecure_channel(server.address, [("grpc.max_receive_message_length", -1)]) as channel,
    ):
        calls = [hand_written(channel), lambda x: client.run(STEPS, x)]
        print(f"{'input KiB':>10} {'stub us':>10} {'client us':>10} {'speed-up':>9}")
        for size in SIZES:
            x = np.random.default_rng(0).random((size >> 12, 32, 32), np.float32)
            np.testing.assert_array_equal(calls[0](x), calls[1](x))
            stub, ours = median_seconds(calls, x)
            print(f"{size >> 10:10} {1e6 * stub:10.0f} {1e6 * ours:10.0f} {stub / ours:9.2f}")


if __name__ == "__main__":
    main()
